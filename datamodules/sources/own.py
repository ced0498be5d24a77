"""A user's own classes: read with care, and split by seed where the folder does not split them."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from datamodules.episodes import Shape, generator, most_shots
from datamodules.pictures import Classes, Splits, class_key, flatten, groups_of
from datamodules.sources.folders import (
    SHEETS,
    SPLIT_NAMES,
    SUFFIXES,
    entries,
    existing,
    pooled,
    read_tree,
    subfolders,
)
from datamodules.sources.nesting import LAYOUTS, by_layout, one_genus_each
from datamodules.sources.once import Copies, each_photo_once
from datamodules.sources.sheet import read_sheet
from datamodules.system.errors import UserError, first_few, note

_HELD_OUT = 0.2  # of the classes, for validation and again for testing
_NOT_CLASSES = (*SPLIT_NAMES, "images", "photos", "pictures")


@dataclass(frozen=True)
class PhotoFolder:
    root: str | Path | None
    labels: str | Path | None = None  # a sheet that gives each photo's class, in place of the folders
    layout: str = LAYOUTS[0]  # what the folders' levels are

    def __post_init__(self) -> None:
        if self.layout not in LAYOUTS:
            raise UserError(f"data.layout must be one of {', '.join(LAYOUTS)}, not {self.layout!r}.")


class Collection(NamedTuple):
    splits: Splits  # with no photo twice, no empty class and no class in two splits
    copies: Copies

    @property
    def classes(self) -> Classes:
        return pooled(self.splits)


def read_collection(photos: PhotoFolder) -> Collection:
    root = existing(photos.root)
    if photos.labels:
        found = {"all": read_sheet(existing(photos.labels, "data.labels"), root)}
    else:
        found = _from_folders(root, photos.layout)
    found = one_genus_each(_one_spelling(found))
    classes = pooled(found)
    if sum(map(len, found.values())) > len(classes):
        note("Some classes are in more than one of train, val and test, so those folders are read as one.")
        found = {"all": classes}
    classes, copies = each_photo_once(classes)
    if empty := [name for name, pictures in classes.items() if not pictures]:
        note(f"Classes with 0 photos are left out: {first_few(empty, 50)}")
    if len(empty) == len(classes):
        raise UserError(f"Every photo of {root} is in more than one class. Keep each in its right class only.")
    if (groups := groups_of(classes)) is not None:
        note(
            f"The {len(groups):,} photos are of {groups.max() + 1:,} specimens. "
            "A photo is never tested against another of its own specimen."
        )
    splits = {split: {name: classes[name] for name in names if classes[name]} for split, names in found.items()}
    return Collection(splits, copies)


def read_folder(root: str | Path | None, labels: str | Path | None = None, layout: str = LAYOUTS[0]) -> Splits:
    return read_collection(PhotoFolder(root, labels, layout)).splits


def _from_folders(root: Path, layout: str) -> Splits:
    found = read_tree(root) if root.is_dir() else {}
    filled = [name for name, pictures in pooled(found).items() if pictures]
    if root.is_dir() and (len(filled) < 2 or all(name.lower() in _NOT_CLASSES for name in filled)):
        _offer_sheet(root, look_beside=not filled)
    if not filled:
        raise UserError(
            f"{root} holds no folders of photos. Expected one folder a class, as {root}/CLASS/photo.jpg, "
            "or a sheet of labels, as data.labels=SHEET."
        )
    splits = by_layout(found, root, layout)
    if not flatten(pooled(splits)):
        raise UserError(f"No photo of {root} lies two folders deep. Leave out data.layout={layout}.")
    if loose := [entry.name for entry in entries(root) if entry.name.lower().endswith(SUFFIXES) and entry.is_file()]:
        note(f"Photos outside any class folder are left out: {first_few(loose)}")
    if "all" not in found and (beside := [top.name for top in subfolders(root) if top.name.lower() not in SPLIT_NAMES]):
        note(f"Folders beside train, val and test are left out: {first_few(beside)}")
    return splits


def _offer_sheet(root: Path, look_beside: bool) -> None:
    for folder in (root, root.absolute().parent) if look_beside else (root,):
        if sheets := [entry.path for entry in entries(folder) if entry.name.lower().endswith(SHEETS)]:
            choice = sheets[0] if len(sheets) == 1 else f"SHEET, which may be {first_few(sheets)}"
            raise UserError(
                f"The photos of {root} are not in a folder for each class. "
                f"To take their labels from a sheet, add data.labels={choice}"
            )


def _one_spelling(found: Splits) -> Splits:
    """Folders such as "Sp0" and "sp0 " are one class, or it could be both trained and tested on."""
    spelling: dict[str, str] = {}
    merged: Splits = {split: {} for split in found}
    others = []
    for split in sorted(found, key=lambda split: split != "train"):
        for name, pictures in found[split].items():
            first = spelling.setdefault(class_key(name), name)
            merged[split].setdefault(first, []).extend(pictures)
            if name != first:
                others.append(f"{name!r} as {first!r}")
    if others:
        note(f"Names that differ only in case, spacing or Unicode form are read as one class: {first_few(others)}")
    return merged


def split_classes(found: Splits, shape: Shape, seed: int) -> Splits:
    """Train, val and test. A split that is not given is drawn from the training classes by `seed`."""
    train = dict(found.get("train") or found.get("all") or {})
    splits = {split: found[split] for split in ("val", "test") if found.get(split)}
    missing = [split for split in ("test", "val") if split not in splits]
    # Classes too small for an episode can still help pre-training, so they stay among the training classes.
    shots = most_shots(np.array([len(pictures) for pictures in train.values()]), groups_of(train))
    usable = sorted(name for name, most in zip(train, shots, strict=True) if most >= shape.shot)
    if missing and len(usable) < shape.way * (len(missing) + 1):
        most = len(usable) // (len(missing) + 1)
        raise UserError(
            "Training, validation and test classes must not overlap, "
            f"so {shape.way}-way {shape.shot}-shot episodes need "
            f"{shape.way * (len(missing) + 1)} classes of {shape.shot + 1} or more photos, not all of one specimen, "
            f"and there are {len(usable)}. "
            + (f"Use episode.way={most}, or add classes. " if most > 1 else "Add classes. ")
            + "To identify photos among these classes, fit an identifier instead."
        )
    size = max(shape.way, round(_HELD_OUT * len(usable)))
    order = generator(seed, "classes").permutation(len(usable))
    for turn, split in enumerate(missing):
        splits[split] = {usable[index]: train.pop(usable[index]) for index in sorted(order[turn * size :][:size])}
    return {"train": train, "val": splits["val"], "test": splits["test"]}
