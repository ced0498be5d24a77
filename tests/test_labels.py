"""Labels as people keep them: sheets and genera. And scoring an identifier, and its suspect labels."""

import shutil

import openpyxl
import pytest
from making import TINY, make_specimens, refusal, results, rows, run, save, save_noise, specimen

import metalab
from datamodules.sources.own import read_folder
from datamodules.system.errors import UserError
from fsl_baselines.identifier import Identifier
from fsl_baselines.identifier.review import Review
from fsl_baselines.identifier.tables import write_suspects

CLEAN = {"Café, noir": ["a.png", "trip/b.png"], "芋螺": ["7.png"]}
SHEETS = {
    "plain": 'image,label\na.png,"Café, noir"\ntrip/b.png,"Café, noir"\n7.png,芋螺\n',
    "from Excel": "\ufeffsep=;\r\nLabel;Notes;IMAGE\r\nCafé, noir;;a.png\r\n"
    "Café, noir;x;trip\\b.png\r\n芋螺;;7.png\r\n;;\r\n",
    "a title, tabs and spaces": "My shells\n\nimage \t label\n a.png\tCafé, noir \n\nb.png\tCafé, noir\n7.png\t芋螺",
    "other names": 'species,filename\n"Café, noir",A.PNG\n"Café, noir",b\n芋螺,7\n',
    "and notes": "file;notes;Species\na.png;old;Café,\u00a0noir\nb.png;;Café, noir\n7.png;;芋螺\nx.png;;#N/A",
    "no header": "a.png;Café, noir\nb.png;Café, noir\n7.png;芋螺\n",
    "another computer": "image;label\nC:\\x\\a.png;Café, noir\n/home/x/trip/b.png;Café, noir\n./7.png;芋螺\n",
    "joined": "image;label\na.png;Café, noir\nimage;label\nb.png;cafe\u0301, NOIR\n7.png;芋螺\n7.png;芋螺",
}


@pytest.fixture
def flat(tmp_path):
    for seed, name in enumerate(("a.png", "trip/b.png", "7.png")):
        save_noise(tmp_path / "photos" / name, seed)
    return tmp_path / "photos"


def read(root, content):
    sheet = root.with_name("labels.csv")
    sheet.write_bytes(content if isinstance(content, bytes) else content.encode())
    return within(root, read_folder(root, sheet))


def within(root, splits):
    return {name: [each.path.removeprefix(f"{root}/") for each in photos] for name, photos in splits["all"].items()}


@pytest.mark.parametrize("kind", SHEETS)
def test_a_sheet_however_it_was_saved(flat, kind):
    assert read(flat, SHEETS[kind]) == CLEAN


def test_a_workbook_whose_second_sheet_has_the_labels(flat, tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["About these photos"])
    sheet = book.create_sheet()
    for row in (["Shells"], [], [None, "Image", "Label"], [None, "a.png", 12], [None, 7, 1.5]):
        sheet.append(row)
    book.save(tmp_path / "labels.xlsx")
    assert within(flat, read_folder(flat, tmp_path / "labels.xlsx")) == {"1.5": ["7.png"], "12": ["a.png"]}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("image,label\ngone.png,x\n", "row 2: the photo 'gone.png' is not in"),
        ("image,label\na.png,Café, noir\n", "row 2 has more cells"),
        ("image,label\n,x\n", "row 2"),
        ("file,kind,date\na.png,x,1999\n", "no columns called image and label"),
        ("image,label,Label\na.png,x,y\n", "two columns called label"),
        ("image,label\na.png,\n", "has both a photo and a label"),
        ("image,label\na.png,Café\n".encode("cp1252"), "UTF-8"),
        ("", "no columns"),
    ],
)
def test_a_sheet_that_cannot_be_used_says_why(flat, content, cause):
    with pytest.raises(UserError, match=cause):
        read(flat, content)


def test_a_name_that_two_photos_have_is_not_guessed(flat):
    save_noise(flat / "other/b.png", 9)
    with pytest.raises(UserError, match="Give its folder too"):
        read(flat, "image,label\nb.png,x\n")


@pytest.mark.parametrize("place", ["photos/train", "photos"])
def test_a_flat_folder_is_offered_its_sheet(tmp_path, place):
    save_noise(tmp_path / place / "1.png", 0)
    (sheet := (tmp_path / place).with_name("train.csv")).write_text("image,label\n1.png,x")
    assert f"data.labels={sheet}" in refusal(
        "inspect", f"data.root={tmp_path / 'photos'}", f"output_dir={tmp_path / 'out'}"
    )


def test_every_command_takes_a_sheet(photos, backbone, tmp_path):
    lines = [
        f"{file.relative_to(photos)},kind {file.parent.name[-2:]},{int(file.stem) // 2}"
        for file in photos.rglob("*.png")
    ]
    (tmp_path / "labels.csv").write_text("\n".join(["image,label,specimen", *lines]))
    data = [f"data.root={photos}", f"data.labels={tmp_path / 'labels.csv'}"]
    for command, *more in (["inspect"], ["fit", *backbone], ["study", *backbone, "splits=1"]):
        assert "160 specimens" in run(command, *data, *more, f"output_dir={tmp_path / command}")
        assert rows(tmp_path / command / "classes.csv")[0]["class"] == "kind 00"
    trained = metalab.train(
        dict(each.split("=") for each in ["data=folder", *data])
        | {key: int(value) for key, value in (each.split("=") for each in [*TINY, "data.image_size=24"])}
        | {"output_dir": tmp_path / "run"}
    )
    again = metalab.evaluate({"checkpoint": trained.folder, "episodes": 40, "output_dir": tmp_path / "again"})
    assert (again.accuracy, again.facts["classes"][0][:4]) == (trained.accuracy, "kind")
    other = make_specimens(tmp_path / "other", dict.fromkeys("vwxyz", 2))
    elsewhere = metalab.evaluate(
        {"checkpoint": trained.folder, "data.root": other, "episodes": 5, "output_dir": tmp_path / "b"}
    )
    assert elsewhere.facts["classes"] == list("vwxyz")


GENERA = {"Danaus/Monarch": 3, "Danaus/Queen": 3, "Limenitis/Viceroy": 3}


def test_genera_are_predicted_and_predictions_are_a_label_sheet(backbone, tmp_path):
    root, model = make_specimens(tmp_path / "photos", GENERA), tmp_path / "model"
    run("fit", f"data.root={root}", "data.layout=genus/species", *backbone, f"output_dir={model}")
    new = save(specimen(0, 20), tmp_path / "new/=1.jpg")
    run("predict", f"checkpoint={model}", f"images={new.parent}", f"output_dir={tmp_path / 'out'}")
    (row,) = rows(sheet := tmp_path / "out/predictions.csv")
    shares = {row[f"label{place}"]: float(row[f"probability{place}"]) for place in ("", "_2", "_3")}
    assert row["genus"] == "Danaus"
    assert float(row["genus_probability"]) == pytest.approx(shares["Monarch"] + shares["Queen"], abs=2e-4)

    sheet.write_text(sheet.read_text().replace(f"jpg,{row['label']},", "jpg,Viceroy,", 1))
    said = run("fit", f"data.root={new.parent}", f"data.labels={sheet}", f"output_dir={model}", "resume=true")
    assert "Added 1 photo: Viceroy (1)" in said
    assert Identifier.load(model).references.genera == {"Monarch": "Danaus", "Queen": "Danaus", "Viceroy": "Limenitis"}


def test_an_epithet_in_two_genera_is_two_classes(tmp_path, colours):
    root = make_specimens(tmp_path / "photos", {"Conus/major": 2, "Parus/major": 2, "Parus/minor": 2})
    assert Identifier.fit(root, colours, layout="genus/species").references.names == [
        "Conus major",
        "Parus major",
        "minor",
    ]
    shutil.move(root / "Conus", tmp_path / "later/Conus")
    grown = Identifier.fit(root, colours, layout="genus/species").add(tmp_path / "later", layout="genus/species")
    assert grown.references.names == ["Conus major", "major", "minor"]


def test_an_identifier_is_scored_on_photos_that_are_new_to_it(backbone, tmp_path):
    root, model = make_specimens(tmp_path / "photos", {"a": 25, "b": 4}), f"checkpoint={tmp_path / 'model'}"
    run("fit", f"data.root={root}", *backbone, f"output_dir={tmp_path / 'model'}")
    settings = ["data=folder", f"data.root={root}", f"output_dir={tmp_path / 'out'}"]
    assert "fitted on all 29" in refusal("evaluate", model, *settings)
    assert "data=folder" in refusal("evaluate", f"{model}/identifier.pt", settings[2])
    assert "episode.shot" in refusal("evaluate", model, *settings, "episode.shot=5")

    new = make_specimens(tmp_path / "new", {"A": 6, "b": 4, "other": 2}, skip=30)
    answers = Identifier.load(tmp_path / "model").predict([new / "A", new / "b"])
    save(specimen(0, 0).resize((200, 150)), new / "A/fitted.jpg")
    run("evaluate", model, *settings, f"data.root={new}")
    found = results(tmp_path / "out")
    assert found["accuracy"] == pytest.approx(10 * sum(f"/{each.label}/" in each.image.lower() for each in answers))
    assert [found[kind]["photos"] for kind in ("overall", "known", "rare")] == [10, 6, 4]
    assert (found["fitted_photos_left_out"], found["other_classes"]) == (1, ["other"])
    assert found["overall"]["low"] < found["accuracy"] <= found["overall"]["high"]
    assert [(row["class"], row["photos"]) for row in rows(tmp_path / "out/scores_by_class.csv")] == [
        ("a", "6"),
        ("b", "4"),
    ]


def test_planted_labels_head_the_suspects(tmp_path, colours):
    root = make_specimens(tmp_path / "photos", dict.fromkeys("abc", 15))
    (root / "a/0.jpg").rename(root / "b/planted.jpg")
    (root / "b/0.jpg").rename(root / "c/planted.jpg")
    write_suspects(Review(Identifier.fit(root, colours)), tmp_path / "suspects.csv")
    first = {(row["image"], row["looks_like"]) for row in rows(tmp_path / "suspects.csv")[:2]}
    assert first == {("b/planted.jpg", "a"), ("c/planted.jpg", "b")}
