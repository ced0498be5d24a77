"""References to images, wherever they lie, and digests of their content."""

import hashlib
import os
import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from PIL import Image

from datamodules.system.cache import Table
from datamodules.system.parallel import parallel_map

Box = tuple[float, float, float, float]  # left, top, right, bottom
Raw = bytes | np.ndarray | Image.Image  # an encoded file, uint8 [H, W, 3], or an open image


class Album(Protocol):
    """Many images under one name: an archive, a generator, a torch dataset."""

    @property
    def name(self) -> str: ...

    @property
    def digest(self) -> bytes: ...

    def __getitem__(self, index: int) -> Raw: ...


class Photo(NamedTuple):
    path: str
    box: Box | None = None
    banner: int = 0  # rows at the bottom that are no part of the picture
    specimen: str = ""  # the photos of a class that share one are never parted
    genus: str = ""

    def __str__(self) -> str:
        return self.path


class Member(NamedTuple):
    album: Album
    position: int

    def __str__(self) -> str:
        return f"{self.album.name}[{self.position}]"


Picture = Photo | Member
Classes = dict[str, list[Picture]]
Splits = dict[str, Classes]
SPLITS = ("train", "val", "test")


def class_key(name: str) -> str:
    """The same for names that differ only in case, Unicode form, or spaces and underscores around their words."""
    folded = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", name).casefold())
    return " ".join(folded.replace("_", " ").split())


def by_class(labelled: Iterable[tuple[str, Picture]]) -> Classes:
    classes: Classes = {}
    for name, picture in labelled:
        classes.setdefault(name, []).append(picture)
    return classes


def flatten(classes: Classes) -> list[Picture]:
    return [picture for pictures in classes.values() for picture in pictures]


def counts_of(classes: Classes) -> dict[str, int]:
    return {name: len(pictures) for name, pictures in classes.items()}


def labels_of(classes: Classes) -> np.ndarray:
    """The class number of each picture of `flatten(classes)`."""
    return np.repeat(np.arange(len(classes), dtype=np.int64), [len(pictures) for pictures in classes.values()])


def digest_of(*parts: object) -> bytes:
    return hashlib.sha256(repr(parts).encode()).digest()[:16]


def file_digests(paths: Sequence[str]) -> list[bytes]:
    """A digest of each file's bytes. A file is read again only when its inode says that it has changed."""

    def signature(path: str) -> bytes:
        try:
            stat = os.stat(path)
        except OSError:
            return b""
        return b"%x %x %x %x %x" % (stat.st_dev, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)

    def read(path: str) -> bytes:
        digest = hashlib.sha256()
        try:
            with open(path, "rb", buffering=0) as file:
                while block := file.read(1 << 18):
                    digest.update(block)
        except OSError:
            return b""
        return digest.digest()[:16]

    table = Table("digests")
    signatures = [signature(path) for path in paths]
    known = table.get(signatures)
    new = {key: path for key, path in zip(signatures, paths, strict=True) if key and key not in known}
    digests = parallel_map(read, list(new.values()), "Reading")
    fresh = {key: digest for key, digest in zip(new, digests, strict=True) if digest}
    table.put(fresh)
    known |= fresh
    # An unreadable file matches nothing that is cached, so decoding meets it and names it along with the others.
    return [known.get(key) or os.urandom(16) for key in signatures]


def digests(pictures: Sequence[Picture]) -> list[bytes]:
    """One digest a picture, which changes with its content and not with its name."""
    of_files = iter(file_digests([picture.path for picture in pictures if isinstance(picture, Photo)]))

    def digest(picture: Picture) -> bytes:
        if isinstance(picture, Member):
            return picture.album.digest + picture.position.to_bytes(4)
        of_file = digest_of(next(of_files), picture.banner) if picture.banner else next(of_files)
        return of_file if picture.box is None else digest_of(of_file, picture.box)

    return [digest(picture) for picture in pictures]


def groups_of(classes: Classes) -> np.ndarray | None:
    """The group number of each picture of `flatten(classes)`, or None if no two are of one specimen."""
    specimens = [picture.specimen if isinstance(picture, Photo) else "" for picture in flatten(classes)]
    groups = group_numbers(labels_of(classes).tolist(), specimens)
    return groups if (np.diff(np.sort(groups)) == 0).any() else None


def group_numbers(labels: Sequence[object], specimens: Sequence[str]) -> np.ndarray:
    """From 0, in order of appearance. A photo of no named specimen is a group of its own."""
    numbers: dict[object, int] = {}
    keys = ((label, specimen or at) for at, (label, specimen) in enumerate(zip(labels, specimens, strict=True)))
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int64)
