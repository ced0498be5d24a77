"""Copies and specimens: no photo is ever tested against itself."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from making import TINY, make_classes, make_specimens, refusal, results, retag, rows, run, save, specimen
from PIL import Image, ImageEnhance

from datamodules.episodes import Shape, draw, generator, most_shots
from datamodules.episodic import EpisodicDataModule
from datamodules.sources.demo import Shells
from datamodules.sources.own import read_folder
from fsl_baselines.identifier import Identifier
from fsl_baselines.identifier.scorecard import _accuracy
from fsl_baselines.study.protocol import StudyProtocol


def cropped(image, left, top, right, bottom):
    width, height = image.size
    return image.crop((left * width, top * height, (1 - right) * width, (1 - bottom) * height))


EDITS = {
    "saved again": lambda image: image,
    "resized": lambda image: image.resize((image.width // 2, image.height // 2)),
    "cropped": lambda image: cropped(image, 0.05, 0.05, 0.05, 0.05),
    "cropped on one side": lambda image: cropped(image, 0.1, 0, 0, 0.03),
    "brightened": lambda image: ImageEnhance.Brightness(image).enhance(1.2),
}


def names(root):
    return {
        name: [each.path.removeprefix(f"{root}/{name}/") for each in photos]
        for name, photos in read_folder(root)["all"].items()
    }


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("picture", [lambda n: specimen(n % 2, n), lambda n: Image.fromarray(Shells(128)[n])])
def test_a_copy_is_found_and_the_original_is_kept(tmp_path, edit, picture):
    for number in range(10):
        save(picture(number), tmp_path / f"a/{number}.jpg", quality=95)
        save(EDITS[edit](picture(number)), tmp_path / f"a/0 copy of {number}.jpg", quality=70)
    assert names(tmp_path) == {"a": [f"{number}.jpg" for number in range(10)]}


def test_specimens_of_one_outline_on_one_background_are_not_copies(tmp_path):
    assert [len(each) for each in names(make_specimens(tmp_path, {"a": 100, "b": 100})).values()] == [100, 100]


def test_blank_photos_are_copies_only_if_their_pixels_are_the_same(tmp_path):
    for name, grey in (("1", 100), ("2", 110), ("tagged", 110)):
        save(Image.new("L", (64, 64), grey), tmp_path / f"a/{name}.jpg")
    retag(tmp_path / "a/tagged.jpg")
    assert names(tmp_path) == {"a": ["1.jpg", "2.jpg"]}


def test_a_resized_copy_in_another_class_is_reported(tmp_path):
    root = make_specimens(tmp_path / "photos", {"a": 3, "b": 3})
    save(EDITS["resized"](specimen(0, 1)), root / "b/small.jpg")
    output = run("inspect", f"data.root={root}", f"output_dir={tmp_path / 'out'}")
    assert "more than one class" in output
    assert f"{root / 'a/1.jpg'}, {root / 'b/small.jpg'}" in output
    assert [row["photos"] for row in rows(tmp_path / "out/classes.csv")] == ["2", "3"]


def test_copies_change_neither_the_promise_nor_the_threshold(tmp_path, colours):
    root = make_specimens(tmp_path, dict.fromkeys("abcd", 8))
    clean = Identifier.fit(root, colours)
    for file in list(root.rglob("*.jpg")):
        EDITS["resized"](Image.open(file)).save(file.with_stem(f"{file.stem} small"))
    doubled = Identifier.fit(root, colours)
    assert doubled.cross_validation == clean.cross_validation
    assert doubled.resemblance.held_out.tolist() == clean.resemblance.held_out.tolist() != []


def views(root, sizes, count=3, skip=0):
    """A sub-folder of turned views for each specimen. All are of one species, so nothing tells the classes apart."""
    for place, (name, specimens) in enumerate(sizes.items()):
        for number in range(skip, skip + specimens):
            for view in range(count):
                image = specimen(0, 1000 * place + number).rotate(12 * view, fillcolor=(200, 200, 195))
                save(image, root / name / f"specimen {number}/{view}.jpg")
    return root


def test_a_specimen_is_held_out_whole(tmp_path, colours):
    root = views(tmp_path / "photos", dict.fromkeys("abcd", 8))
    grouped, flattered = (Identifier.fit(root, colours, layout=each) for each in ("species/specimen", "species"))
    assert sum(right for right, _ in grouped.cross_validation.values()) < 0.45 * 96
    assert sum(right for right, _ in flattered.cross_validation.values()) > 0.6 * 96
    new = views(tmp_path / "new", dict.fromkeys("abcd", 25), count=1, skip=50)
    assert np.mean([answer.unknown for answer in grouped.predict(new)]) <= 0.15
    answers = (model.predict(new, unknown_share=0.2) for model in (grouped, flattered))
    honest, overdone = (np.mean([answer.unknown for answer in each]) for each in answers)
    assert honest <= 0.2 < overdone


def test_fit_says_what_it_grouped_and_what_it_cannot_estimate(tmp_path, backbone):
    root = views(tmp_path / "photos", {"a": 3, "lone": 1})
    output = run("fit", f"data.root={root}", *backbone, f"output_dir={tmp_path / 'model'}")
    assert output.startswith("Note: Photos lie two folders deep. a/specimen 0 is read with a as a species")
    assert all(
        each in output for each in ("data.layout=genus/species", "12 photos are of 4 specimens", "held out: lone")
    )
    assert [row["held_out"] for row in rows(tmp_path / "model/classes.csv")] == ["9", "0"]


def test_a_copy_joins_two_specimens(tmp_path):
    root = views(tmp_path, {"a": 3}, count=2)
    save(Image.open(root / "a/specimen 0/0.jpg"), root / "a/specimen 1/again.jpg")
    assert len({photo.specimen for photo in read_folder(root)["all"]["a"]}) == 2


def test_the_interval_counts_specimens_and_not_their_photos():
    right = np.array([True] * 8 + [False] * 2)
    assert _accuracy(right.repeat(5), np.arange(10).repeat(5)) == pytest.approx(_accuracy(right, np.arange(10)))


GROUP_SIZES = st.lists(st.lists(st.integers(1, 4), min_size=1, max_size=5), min_size=2, max_size=5)


@given(GROUP_SIZES, st.integers(1, 4), st.sampled_from(["balanced", "dirichlet", "one_class"]), st.integers(0, 99))
def test_no_query_is_of_a_supports_specimen(classes, shot, balance, seed):
    classes = [[4, 4], [1, 2, 3], *classes]
    sizes, flat = np.array([sum(each) for each in classes]), [size for each in classes for size in each]
    groups, labels = np.repeat(np.arange(len(flat)), flat), np.repeat(np.arange(len(sizes)), sizes)
    assert most_shots(sizes, groups).tolist() == [sum(each) - min(each) for each in classes]
    episodes = draw(generator(seed, "test"), sizes, Shape(2, shot, 3, balance), 10, groups)
    for support, _, query, query_labels in zip(*episodes, strict=True):
        assert len({*support}) == 2 * shot
        assert not {*groups[support]} & {*groups[query]}
        assert (labels[query] == labels[support[::shot]][query_labels]).all()


@given(GROUP_SIZES, st.integers(0, 99))
def test_the_study_keeps_a_specimen_on_one_side(classes, seed):
    flat = [size for each in classes for size in each]
    groups, labels = np.repeat(np.arange(len(flat)), flat), np.repeat(np.arange(len(classes)), [*map(sum, classes)])
    train, test = StudyProtocol().split(labels, np.zeros(len(labels), bool), seed, 0, groups)
    assert sorted([*train, *test]) == list(range(len(labels)))
    assert not {*groups[train]} & {*groups[test]}
    assert {*labels[train]} == {*labels}
    assert {*labels[test]} == {label for label, each in enumerate(classes) if len(each) > 1}


def test_study_names_a_class_that_it_cannot_test(tmp_path, backbone):
    root = views(views(tmp_path / "photos", {"a": 3, "b": 4}), {"a": 0, "b": 0, "lone": 1}, count=6)
    output = run("study", f"data.root={root}", *backbone, "splits=2", f"output_dir={tmp_path / 'out'}")
    assert "not tested: lone" in output
    assert [row["tests"] for row in rows(tmp_path / "out/classes.csv")] == ["6", "6", "0"]


def test_every_loader_keeps_specimens_apart(tmp_path):
    root = make_classes(tmp_path / "photos", dict.fromkeys("abcdef", 6))
    for file in list(root.rglob("*.png")):
        (folder := file.parent / str(int(file.stem) // 3)).mkdir(exist_ok=True)
        file.rename(folder / file.name)
    data = EpisodicDataModule.from_name("folder", root, Shape(2, 1, 3), image_size=8, steps=3, varied=True)
    for loader in (data.train_dataloader(), data.val_dataloader(), data.test_dataloader()):
        support, _, query, _ = map(torch.tensor, next(iter(loader)).indices)
        assert not (support[:, :, None] // 3 == query[:, None] // 3).any()
    settings = ["data=folder", f"data.root={root}", "data.image_size=24", "episode.way=2", *TINY]
    assert "not all of one specimen" in refusal("train", *settings, "episode.shot=4", f"output_dir={tmp_path / 'a'}")
    run("train", *settings, f"output_dir={tmp_path / 'run'}")
    run("audit", f"checkpoint={tmp_path / 'run'}", "episodes=30", f"output_dir={tmp_path / 'run'}")
    assert results(tmp_path / "run")["query"] == 5
