import math

from making import make_specimens, run, save_noise

from datamodules.sources.own import read_folder
from fsl_baselines.predictions.answers import Answer
from fsl_baselines.predictions.sorting import copy_sorted


def contents(folder):
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in folder.rglob("*.*g")}


def test_no_name_leaves_the_folder_and_no_copy_replaces_another(tmp_path):
    labels = ["../up", "a/b", "a:b", "Unknown", "NUL", "same", "same", "stranger"]
    photos = [save_noise(tmp_path / "in" / str(at) / "1.png", at) for at in range(len(labels))]
    answers = [
        Answer(str(photo), label, 1.0, label == "stranger", [], "", math.nan)
        for photo, label in zip(photos, labels, strict=True)
    ]
    top = copy_sorted(answers, tmp_path)
    places = ["_._up/1", "a_b/1", "a_b_2/1", "Unknown_2/1", "_NUL/1", "same/1", "same/1_2", "unknown/1"]
    assert contents(top) == {f"{place}.png": photo.read_bytes() for place, photo in zip(places, photos, strict=True)}
    assert "unknown" not in read_folder(top)["all"]


def test_sorting_again_among_the_photos_touches_neither_them_nor_the_first_sorting(tmp_path, backbone):
    photos = make_specimens(tmp_path / "photos", {"a": 3, "sorted": 3})
    run("fit", f"data.root={photos}", *backbone, f"output_dir={tmp_path / 'model'}")
    before = contents(photos)
    for _ in range(2):
        settings = f"images={photos}", f"output_dir={photos}", "sort=true", "overwrite=true"
        assert "6 identified" in run("predict", f"checkpoint={tmp_path / 'model'}", *settings)
    copies = {f"{top}/{name}": each for top in ("sorted_2", "sorted_3") for name, each in before.items()}
    assert contents(photos) == before | copies
