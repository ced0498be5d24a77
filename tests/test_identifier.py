import shutil

import pytest
import torch
from making import make_classes, refusal, results, rows, run
from PIL import Image

from fsl_baselines.backbones.backbone import Backbone
from fsl_baselines.backbones.pretrained import pretrained, restore_pretrained
from fsl_baselines.identifier import Identifier


@pytest.fixture(scope="module")
def model(tmp_path_factory, uneven, backbone):
    folder = tmp_path_factory.mktemp("model")
    run("fit", f"data.root={uneven}", *backbone, f"output_dir={folder}")
    return folder


def predictions(model, images, folder, *more):
    run("predict", f"checkpoint={model}", f"images={images}", *more, f"output_dir={folder}", "overwrite=true")
    return rows(folder / "predictions.csv")


def test_new_photos_are_identified_about_as_well_as_promised(model, tmp_path):
    names = ["Morum, grande", "<b>é&", "芋螺"]
    found = predictions(model, make_classes(tmp_path / "new", dict.fromkeys(names, 30), skip=30), tmp_path)
    assert list(found[0])[:3] == ["image", "label", "probability"]
    accuracy = 100 * sum(f"/{row['label']}/" in row["image"] for row in found) / len(found)
    assert accuracy > 60
    assert abs(accuracy - results(model, "fit.json")["known"]["accuracy"]) < 15
    assert all(
        1 >= float(row["probability"]) >= float(row["probability_2"]) >= float(row["probability_3"]) for row in found
    )


def test_a_class_of_one_photo_and_a_name_like_a_formula(model, uneven, tmp_path):
    (row,) = predictions(model, uneven / "single/0.png", tmp_path)
    assert (row["label"], row["similar_photo"], row["unknown"]) == ("single", "single/0.png", "false")
    assert predictions(model, uneven / "=1+1/0.png", tmp_path)[0]["label"] == "'=1+1"
    assert Identifier.load(model).predict(uneven / "=1+1/0.png")[0].label == "=1+1"


def test_a_photo_like_no_class_is_flagged_and_still_gets_a_label(tmp_path):
    def save(name, colour):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 8), colour).save(tmp_path / name)

    for shade in range(0, 80, 8):
        save(f"photos/red/{shade}.png", (200, shade, 0))
        save(f"photos/green/{shade}.png", (shade, 200, 0))
    save("new/1.png", (200, 30, 0))
    save("new/2.png", (60, 0, 200))
    answers = Identifier.fit(tmp_path / "photos", Backbone(torch.nn.Flatten(), 8, {})).predict(tmp_path / "new")
    assert [(each.label, each.unknown) for each in answers] == [("red", False), ("red", True)]


@pytest.mark.parametrize("kind", ["identifier", "run"])
def test_an_answer_does_not_depend_on_the_other_photos(model, trained, uneven, tmp_path, monkeypatch, kind):
    new = make_classes(tmp_path / "new", {"a": 5, "b": 5}, skip=40)
    source, more = (model, []) if kind == "identifier" else (trained, [f"support={uneven}"])
    together = predictions(source, new, tmp_path, *more)
    monkeypatch.setenv("METALAB_CACHE", str(tmp_path / "cache"))
    assert predictions(source, new / "b/42.png", tmp_path, *more) == [together[7]]


def test_an_identifier_needs_nothing_else_and_takes_a_species_later(backbone, tmp_path, empty_cache):
    first, output = make_classes(tmp_path / "first", {"a": 6, "b": 1}), f"output_dir={tmp_path / 'moved'}"
    run("fit", f"data.root={first}", *backbone, f"output_dir={tmp_path / 'model'}")
    shutil.rmtree(first)
    shutil.rmtree(empty_cache)
    (tmp_path / "model").rename(tmp_path / "moved")
    later = make_classes(tmp_path / "later", {"c": 3}, first=2)
    assert "resume=true" in refusal("fit", f"data.root={later}", output)
    assert "another backbone" in refusal(
        "fit", f"data.root={later}", *backbone, "backbone.image_size=96", output, "resume=true"
    )
    for _ in range(2):
        run("fit", f"data.root={later}", output, "resume=true")
    assert {row["class"]: row["photos"] for row in rows(tmp_path / "moved/classes.csv")} == {
        "a": "6",
        "b": "1",
        "c": "3",
    }
    assert {row["label"] for row in predictions(tmp_path / "moved", later, tmp_path)} == {"c"}


def test_one_photo_a_class_on_a_labnet_backbone(trained, tmp_path):
    root = make_classes(tmp_path / "photos", {"a": 1, "b": 1}, first=50)
    assert "not calibrated" in run(
        "fit", f"data.root={root}", f"backbone={trained}", f"output_dir={tmp_path / 'model'}"
    )
    assert [row["label"] for row in predictions(tmp_path / "model", root, tmp_path)] == ["a", "b"]


def test_one_class_is_refused(backbone, tmp_path):
    root = make_classes(tmp_path / "photos", {"a": 3})
    assert "at least two classes" in refusal("fit", f"data.root={root}", *backbone, f"output_dir={tmp_path / 'model'}")


@pytest.mark.parametrize("name", ["test_resnet", "test_vit", "test_efficientnet", "test_convnext"])
def test_the_last_layers_features_are_timms_own_and_survive_storing(name, tmp_path):
    import timm

    original = timm.create_model(name).eval()
    torch.save(original.state_dict(), tmp_path / "weights.pt")
    original.reset_classifier(0)
    backbone = pretrained(name, weights=str(tmp_path / "weights.pt"))
    images = torch.rand(2, 3, backbone.image_size, backbone.image_size)
    mean, std = (torch.tensor(original.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
    features = backbone.module(images)
    torch.testing.assert_close(features[:, : backbone.width], original((images - mean) / std), atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(restore_pretrained(backbone.stored()).module(images), features)
