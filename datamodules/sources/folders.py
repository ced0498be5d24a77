"""Folders of classes, with or without train/val/test above them."""

import os
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path

from datamodules.pictures import Classes, Photo, Picture, Splits
from datamodules.system.errors import UserError, note
from datamodules.system.listing import listing

SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff"),
    *(".bmp", ".gif", ".avif", ".heic", ".heif", ".ppm", ".pgm"),
)
SPLIT_NAMES = {"train": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}
_CAMERA_RAW = (".cr2", ".cr3", ".nef", ".arw", ".dng", ".orf", ".raf", ".rw2")
_SYSTEM_FOLDERS = ("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "System Volume Information")


def existing(path: str | Path | None, key: str = "data.root") -> Path:
    if not path:
        raise UserError(f"{key} is not set. Give {key}=PATH.")
    found = Path(path).expanduser()
    if not found.exists():
        raise UserError(f"{key}: {found} does not exist. Check the path.")
    return found


def entries(folder: str | Path) -> list[os.DirEntry[str]]:
    """What a folder holds, in an order that every system agrees on, without what systems and editors drop there."""
    with os.scandir(folder) as scan:
        visible = [entry for entry in scan if not entry.name.startswith(".") and entry.name not in _SYSTEM_FOLDERS]
    return sorted(visible, key=lambda entry: unicodedata.normalize("NFC", entry.name))


def subfolders(folder: str | Path) -> list[Path]:
    return [Path(entry.path) for entry in entries(folder) if entry.is_dir()]


def _files_in(folder: str | Path, above: tuple[str, ...] = ()) -> Iterator[str]:
    """At any depth, through symbolic links unless they lead back up."""
    real = os.path.realpath(folder)
    if not any(Path(visited).is_relative_to(real) for visited in above):
        for entry in entries(folder):
            yield from _files_in(entry.path, (*above, real)) if entry.is_dir() else [entry.path]


def photos_by_folder(folders: Iterable[Path]) -> dict[Path, list[Picture]]:
    """The photos of each, at any depth. They are read together, so that one note covers them all."""
    files = {folder: list(_files_in(folder)) for folder in folders}
    if raw := [file for each in files.values() for file in each if file.lower().endswith(_CAMERA_RAW)]:
        note(f"Camera raw files are not read; export them as JPEG or TIFF:{listing(raw)}")
    return {folder: [Photo(file) for file in each if file.lower().endswith(SUFFIXES)] for folder, each in files.items()}


def photos_at(path: str | Path) -> list[Picture]:
    """The photo, or those in the folder."""
    found = existing(path, "images")
    photos: list[Picture] = photos_by_folder([found])[found] if found.is_dir() else [Photo(str(found))]
    if not photos:
        raise UserError(f"{found} holds no photos. Their names must end in one of {' '.join(SUFFIXES)}.")
    return photos


def name_within(root: str | Path, photo: Picture) -> str:
    """The photo's path from the folder that it was read from."""
    return Path(str(photo)).relative_to(Path(root).expanduser()).as_posix()


def read_tree(root: Path) -> Splits:
    """Classes by split; where the root holds the classes themselves, under the one key "all"."""
    tops = {SPLIT_NAMES[top.name.lower()]: top for top in subfolders(root) if top.name.lower() in SPLIT_NAMES}
    # A class may be called "test"; a split is a folder of folders.
    splits = {split: classes for split, top in tops.items() if (classes := subfolders(top))}
    if not (len(splits) > 1 or len(splits) == len(subfolders(root)) == 1):
        splits = {"all": subfolders(root)}
    photos = photos_by_folder(folder for classes in splits.values() for folder in classes)
    return {split: {folder.name: photos[folder] for folder in classes} for split, classes in splits.items()}


def pooled(splits: Splits) -> Classes:
    classes: Classes = {}
    for split in splits.values():
        for name, pictures in split.items():
            classes.setdefault(name, []).extend(pictures)
    return dict(sorted(classes.items()))
