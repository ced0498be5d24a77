"""No class that trained or selected a model is scored as new."""

import shutil
import unicodedata

import pytest
from making import TINY, make_classes, refusal, results, rows, run, save_noise

import metalab
from datamodules.episodes import Shape
from datamodules.pictures import Photo
from datamodules.seen import Seen, photo_digests
from datamodules.source import DataSource
from datamodules.sources.standard import Standard
from datamodules.system.errors import UserError
from metalab.checkpoint import CHECKPOINT

SPELLINGS = ["émys orbis", "ÉMYS ORBIS", unicodedata.normalize("NFD", "Émys orbis"), " Émys orbis ", "Émys_orbis"]


@pytest.fixture(scope="module")
def split(trained):
    return results(trained, "classes.json")


@pytest.fixture
def root(photos, tmp_path):
    return shutil.copytree(photos, tmp_path / "copy")


def scored(checkpoint, root, *settings, command="evaluate"):
    folder = root.parent / "out"
    run(
        command,
        f"checkpoint={checkpoint}",
        f"data.root={root}",
        "episodes=40",
        *settings,
        f"output_dir={folder}",
        "overwrite=true",
    )
    return results(folder, "audit.json" if command == "audit" else "results.json")


def without_validation_photos(trained, file):
    """As release 0.1.0 wrote it."""
    CHECKPOINT.write(file, {key: each for key, each in CHECKPOINT.read(trained).items() if key != "validation_photos"})
    return file


@pytest.mark.parametrize("old", [False, True], ids=["current", "0.1.0"])
@pytest.mark.parametrize("renamed", ["train", "val", "test"])
def test_a_renamed_class_leaves_the_test_split_as_it_was(trained, split, root, tmp_path, renamed, old):
    (root / split[renamed][-1]).rename(root / "zebra")
    result = scored(without_validation_photos(trained, tmp_path / "old.ckpt") if old else trained, root)
    assert result["classes"] == [*split["test"][:-1], "zebra" if renamed == "test" else split["test"][-1]]
    assert (result["split"], result["few_shot"]) == ("test", True)
    assert rows(tmp_path / "out/episodes.csv") == rows(trained / "episodes.csv")


def test_with_every_class_renamed_only_photos_can_tell(trained, split, root, tmp_path):
    for folder in list(root.iterdir()):
        folder.rename(root / f"new {folder.name}")
    for name in ("test", "val"):
        assert scored(trained, root, f"split={name}")["classes"] == [f"new {each}" for each in split[name]]


def test_a_checkpoint_without_validation_photos_does_not_guess(trained, split, root, tmp_path):
    for name in ("val", "test"):
        (root / split[name][0]).rename(root / f"was {name}")
    old = without_validation_photos(trained, tmp_path / "old.ckpt")
    message = refusal("evaluate", f"checkpoint={old}", f"data.root={root}", f"output_dir={tmp_path / 'out'}")
    assert f"on {split['val'][0]}, and knows those classes by name only" in message


@pytest.mark.parametrize(("command", "model"), [("evaluate", []), ("evaluate", ["model=prototype"]), ("audit", [])])
def test_validation_classes_in_another_folder_are_known_by_name_and_by_photo(
    trained, photos, split, tmp_path, command, model
):
    root = make_classes(tmp_path / "other", dict.fromkeys([*"abcde", split["val"][0].upper(), "mixed"], 16), first=40)
    shutil.copy(photos / split["val"][1] / "19.png", root / "mixed")
    result = scored(trained, root, *model, command=command)
    assert (result["trained_classes_left_out"], result["few_shot"]) == ([split["val"][0].upper(), "mixed"], True)
    result = scored(trained, root, *model, "keep_trained_classes=true", command=command)
    assert (result["trained_classes_left_out"], result["few_shot"]) == ([], False)


def test_a_folder_of_the_validation_classes_is_for_tuning_only(trained, split, root):
    for name in split["train"] + split["test"]:
        shutil.rmtree(root / name)
    assert scored(trained, root, "split=val").items() >= {"split": "val", "classes": split["val"]}.items()
    assert "on all 5 of" in refusal("evaluate", f"checkpoint={trained}", f"data.root={root}", f"output_dir={root}/.out")


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_class_in_train_and_test_under_two_spellings_is_one_class(tmp_path, spelling):
    make_classes(tmp_path / "train", dict.fromkeys(["Émys orbis", *"abcd"], 2))
    make_classes(tmp_path / "test", dict.fromkeys([spelling, "e"], 3), first=10)
    splits = DataSource("folder", str(tmp_path)).for_training(Shape(2), 0)
    sizes = sorted((name, len(each)) for classes in splits.values() for name, each in classes.items())
    assert sizes == [("a", 2), ("b", 2), ("c", 2), ("d", 2), ("e", 3), ("Émys orbis", 5)]


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_trained_class_is_known_under_another_spelling(spelling):
    classes, seen = {spelling: [], "Emys orbis 2": []}, Seen({"train": ["Émys orbis"]})
    assert list(DataSource("folder").unseen(classes, "all", seen)) == ["Emys orbis 2"]


def test_between_benchmarks_validation_classes_count_and_spelling_is_exact():
    cifar = Seen(Standard.named("cifar_fs").classes, benchmark=True)
    fc100 = {name: [] for name in Standard.named("fc100").classes["test"]}
    assert {*DataSource("fc100").unseen(fc100, "test", cifar)} == fc100.keys() & cifar.classes["test"]
    eurosat = {name: [] for name in Standard.named("eurosat").classes["test"]}
    assert "forest" in cifar.classes["train"]
    assert "Forest" in DataSource("eurosat").unseen(eurosat, "test", cifar)


def test_a_benchmarks_class_is_known_by_its_files_whatever_the_name_and_crop(tmp_path):
    bird, other = (str(save_noise(tmp_path / f"{seed}.png", seed)) for seed in range(2))
    seen = Seen({"train": ["001"]}, {"train": DataSource("cub").photos({"001": [Photo(bird, (1, 1, 5, 5))]})}, True)
    classes = {"albatross": [Photo(bird)], "auklet": [Photo(other)]}
    assert list(DataSource("folder").unseen(classes, "all", seen)) == ["auklet"]
    with pytest.raises(UserError, match="on all 1 of"):
        DataSource("cub", split="chen").unseen({"002": [Photo(bird, (2, 2, 6, 6))]}, "test", seen)


def test_a_run_as_a_backbone_passes_on_its_validation_classes(trained, split):
    backbone = metalab.Identifier.open_backbone(str(trained))
    assert backbone.classes == split["train"] + split["val"]
    assert len({*backbone.photos}) == 20 * len(backbone.classes)


def test_an_encoder_selected_on_the_test_classes_is_not_reused(trained, photos, split, tmp_path):
    for name, swapped in (("train", "train"), ("val", "test"), ("test", "val")):
        for each in split[name]:
            shutil.copytree(photos / each, tmp_path / "swapped" / swapped / each)
    settings = ["data=folder", f"data.root={tmp_path / 'swapped'}", "data.image_size=24", f"pretrain.reuse={trained}"]
    assert "validation images" in refusal("train", *TINY, *settings, f"output_dir={tmp_path / 'run'}")


def test_a_benchmark_keeps_a_test_class_that_shares_an_image_with_a_training_class(tmp_path):
    classes = {"otter": [Photo(str(save_noise(tmp_path / "otter.png", 0)))]}
    seen = Seen({"train": ["seal"], "test": ["otter"]}, {"train": photo_digests(classes)}, benchmark=True)
    assert seen.among(classes, "train", benchmark=True) == {}
    assert seen.among(classes, "train") == classes  # in a user's folder, it could be the seals renamed
