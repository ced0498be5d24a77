"""Datasets as their authors publish them, each with annotation files of its own."""

import json
from collections.abc import Iterator
from pathlib import Path

from datamodules.pictures import Box, Photo, Splits, by_class
from datamodules.sources.folders import photos_by_folder, subfolders

_INAT_TEST = ("Insecta", "Arachnida")


def cub(folder: Path) -> Iterator[Splits]:
    if (folder / "images.txt").is_file() and (folder / "bounding_boxes.txt").is_file():
        boxes = {key: _corners(*map(float, rest.split())) for key, rest in _pairs(folder / "bounding_boxes.txt")}
        files = _pairs(folder / "images.txt")
        yield {
            "all": by_class((file.split("/")[0], Photo(f"{folder}/images/{file}", boxes[key])) for key, file in files)
        }


def aircraft(folder: Path) -> Iterator[Splits]:
    """Classes are numbered by their line in variants.txt, which is what the split is defined on."""
    lists = [folder / f"images_variant_{part}.txt" for part in ("trainval", "test")]
    if all(file.is_file() for file in (folder / "variants.txt", *lists)):
        number = {name: str(line) for line, name in enumerate(_lines(folder / "variants.txt"))}
        boxes = {}
        for key, rest in _pairs(file) if (file := folder / "images_box.txt").is_file() else []:
            left, top, right, bottom = map(float, rest.split())
            boxes[key] = (left - 1, top - 1, right, bottom)  # the file counts pixels from 1
        images = (pair for each in lists for pair in _pairs(each))
        photos = ((number[name], Photo(f"{folder}/images/{key}.jpg", boxes.get(key))) for key, name in images)
        yield {"all": by_class(photos)}


def cars(folder: Path) -> Iterator[Splits]:
    """Classes are numbered in the devkit's order, which is not alphabetical."""
    if (annotations := folder / "devkit" / "cars_train_annos.mat").is_file():
        from scipy.io import loadmat  # slow to import, and needed for this dataset alone

        rows = loadmat(annotations, squeeze_me=True)["annotations"]
        images = folder / "cars_train"
        images = images / "cars_train" if (images / "cars_train").is_dir() else images  # as Kaggle's copy unpacks
        yield {"all": by_class((str(int(row["class"]) - 1), Photo(f"{images}/{row['fname']}")) for row in rows)}


def places_by_letter(folder: Path) -> Iterator[Splits]:
    """a/airfield/ and a/arena/hockey/, as torchvision downloads Places365."""
    letters = subfolders(folder)
    if letters and all(len(letter.name) == 1 for letter in letters):
        scenes = photos_by_folder(scene for letter in letters for scene in subfolders(letter))
        photos = ((scene, photo) for scene, each in scenes.items() for photo in each)
        named = (("-".join(Path(str(photo)).parent.relative_to(scene.parent).parts), photo) for scene, photo in photos)
        yield {"all": by_class(named)}


def inaturalist(folder: Path) -> Iterator[Splits]:
    """The boxed images of species that have 50 to 1,000, with insects and arachnids as the tiered test split."""
    if (annotations := folder / "train_2017_bboxes.json").is_file():
        content = json.loads(annotations.read_bytes())
        files = {image["id"]: image["file_name"] for image in content["images"]}
        species = {box["image_id"]: box["category_id"] for box in content["annotations"]}
        classes = by_class((str(label), Photo(f"{folder}/{files[image]}")) for image, label in sorted(species.items()))
        test = {str(category["id"]) for category in content["categories"] if category["supercategory"] in _INAT_TEST}
        splits: Splits = {"train": {}, "test": {}}
        for name, photos in classes.items():
            if 50 <= len(photos) <= 1000:
                splits["test" if name in test else "train"][name] = photos
        yield splits


def _lines(path: Path) -> list[str]:
    return [line.strip() for line in path.read_text("utf-8-sig").splitlines() if line.strip()]


def _pairs(path: Path) -> list[list[str]]:
    return [line.split(maxsplit=1) for line in _lines(path)]


def _corners(left: float, top: float, width: float, height: float) -> Box:
    return left, top, left + width, top + height
