"""Folders of classes, with or without train/val/test above them."""

import os
import re
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path

from datamodules.image_files import is_image
from datamodules.pictures import Classes, Photo, Picture, Splits
from datamodules.system.cache import cache_root
from datamodules.system.errors import UserError, note
from datamodules.system.listing import listing
from datamodules.system.outputs import OWN_FILES, own_files

SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif"),
    *(".avif", ".heic", ".heif", ".hif", ".jp2", ".j2k", ".ppm", ".pgm"),
)
SHEETS = (".csv", ".tsv", ".xlsx", ".xls", ".ods")
SPLIT_NAMES = {"train": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}
# Many of these pass for a TIFF, and would give their small preview.
_CAMERA_RAW = (".cr2", ".nef", ".nrw", ".arw", ".sr2", ".dng", ".pef", ".srw", ".3fr", ".iiq", ".erf", ".kdc")
_NO_PHOTOS = (*SHEETS, ".txt", ".md", ".json", ".xml", ".yaml", ".xmp", ".aae", ".db", ".ini", ".log", ".html", ".py")
_SYSTEM = re.compile(
    r"\..*|~\$.*|__MACOSX|__pycache__|System Volume Information|lost\+found|Network Trash Folder|Temporary Items"
    r"|[#@$]recycle(\.bin)?|RECYCLE[RD]|@eaDir|@__thumb|[#@](recently-)?snapshot",  # what network disks add
    re.IGNORECASE | re.DOTALL,
)


def existing(path: str | Path | None, key: str = "data.root") -> Path:
    if not path:
        raise UserError(f"{key} is not set. Give {key}=PATH.")
    found = Path(path).expanduser()
    if not found.exists():
        raise UserError(f"{key}: {found} does not exist. Check the path.")
    return found


def entries(folder: str | Path) -> list[os.DirEntry[str]]:
    """What a folder holds, in an order that every system agrees on, but for what systems and commands put there."""
    return sorted(_visible(folder), key=lambda entry: unicodedata.normalize("NFC", entry.name))


def _visible(folder: str | Path) -> Iterator[os.DirEntry[str]]:
    with os.scandir(folder) as scan:
        is_own = own_files(folder)
        yield from (entry for entry in scan if not _SYSTEM.fullmatch(entry.name) and not is_own(entry.name))


def subfolders(folder: str | Path) -> list[Path]:
    return [Path(entry.path) for entry in entries(folder) if entry.is_dir() and not _holds_only_output(entry.path)]


def _holds_only_output(folder: str) -> bool:
    if Path(folder).resolve() == cache_root().resolve():
        return True
    found = Path(folder, OWN_FILES).exists()
    for entry in _visible(folder):
        if not (found := entry.is_dir(follow_symlinks=False) and _holds_only_output(entry.path)):
            break
    return found


def photos_by_folder(folders: Iterable[Path]) -> dict[Path, list[Picture]]:
    """The photos of each, at any depth. They are read together, so that one note covers them all."""
    tops = {folder: folder.resolve() for folder in folders}
    photos: dict[Path, list[Picture]] = {folder: [] for folder in tops}
    others, real_tops = [], set(tops.values())
    for folder, real in tops.items():
        for file in _files_in(str(folder), real, real_tops, set()):
            name = file.lower()
            if name.endswith(SUFFIXES) or (not name.endswith(_NO_PHOTOS + _CAMERA_RAW) and is_image(file)):
                photos[folder].append(Photo(file))
            elif not name.endswith(_NO_PHOTOS):
                others.append(file)
    if others:
        note(
            f"These files are left out. Export any that are photos, as camera raw files are, as JPEG:{listing(others)}"
        )
    return photos


def _files_in(folder: str, real: Path, tops: set[Path], visited: set[Path]) -> Iterator[str]:
    """Each folder once. A link is not followed up, nor into the `tops`, whose files are all reached without it."""
    visited.add(real)
    for entry in entries(folder):
        if entry.is_dir():
            target = Path(entry.path).resolve() if entry.is_symlink() else real / entry.name
            known = entry.is_symlink() and (
                not tops.isdisjoint((target, *target.parents)) or any(target in each.parents for each in (real, *tops))
            )
            if not known and target not in visited:
                yield from _files_in(entry.path, target, tops, visited)
        elif entry.is_file() or entry.is_symlink():  # reading a pipe would never end, but a broken link is named
            yield entry.path


def photos_at(path: str | Path) -> list[Picture]:
    """The photo, or those in the folder."""
    found = existing(path, "images")
    photos: list[Picture] = photos_by_folder([found])[found] if found.is_dir() else [Photo(str(found))]
    if not photos:
        raise UserError(f"{found} holds no photos. These kinds are read: {' '.join(SUFFIXES)}.")
    return photos


def as_text(name: str) -> str:
    """A file's name with any bytes that are not UTF-8 escaped, so that it can be shown and stored."""
    return os.fsencode(name).decode(errors="backslashreplace")


def name_within(root: str | Path, photo: Picture) -> str:
    """The photo's path from the folder that it was read from."""
    path, folder = Path(str(photo)), Path(root).expanduser()
    return as_text(path.relative_to(folder).as_posix() if path.is_relative_to(folder) else path.name)


def read_tree(root: Path) -> Splits:
    """Classes by split; where the root holds the classes themselves, under the one key "all"."""
    tops = {SPLIT_NAMES[top.name.lower()]: top for top in subfolders(root) if top.name.lower() in SPLIT_NAMES}
    # A class may be called "test"; a split is a folder of folders.
    splits = {split: classes for split, top in tops.items() if (classes := subfolders(top))}
    if not (len(splits) > 1 or len(splits) == len(subfolders(root)) == 1):
        splits = {"all": subfolders(root)}
    photos = photos_by_folder(folder for classes in splits.values() for folder in classes)
    return {split: {as_text(each.name): photos[each] for each in classes} for split, classes in splits.items()}


def pooled(splits: Splits) -> Classes:
    classes: Classes = {}
    for split in splits.values():
        for name, pictures in split.items():
            classes.setdefault(name, []).extend(pictures)
    return dict(sorted(classes.items()))
