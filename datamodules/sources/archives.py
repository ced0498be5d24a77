"""Benchmarks held as pickle and npz files, one or two for each split."""

import re
import shutil
import tempfile
import threading
import zipfile
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from datamodules.pictures import Classes, Member, Raw, Splits, by_class, digest_of, file_digests
from datamodules.sources.folders import SPLIT_NAMES, entries
from datamodules.sources.unpickle import load_pickle, refuse_web_page
from datamodules.sources.wordnet import wordnet_ids
from datamodules.system.cache import cache_root, in_cache
from datamodules.system.errors import UserError, first_few

_NAME = re.compile(
    r"(.*?)(?<![a-z])(train|validation|val|test)(?:_phase_train|_images|_images_png)?\.(?:pkl|pickle|npz)"
)


class Archive:
    """An album of arrays or encoded images, which `load` provides when the first one is needed.

    With `bgr`, the arrays hold their channels in OpenCV's order.
    """

    def __init__(self, path: Path, load: Callable[[], Any], bgr: bool = False) -> None:
        self.name, self._load, self._bgr = str(path), load, bgr
        self._images: Any = None
        self._loading = threading.Lock()

    @cached_property
    def digest(self) -> bytes:
        (of_file,) = file_digests([self.name])
        return digest_of(of_file, "bgr") if self._bgr else of_file  # the same bytes give other pixels

    def __getitem__(self, index: int) -> Raw:
        with self._loading:
            if self._images is None:
                self._images = self._load()
        image = self._images[index]
        if not isinstance(image, np.ndarray) or image.ndim < 2 or image.shape[1:] == (1,):
            return bytes(image)
        if image.dtype != np.uint8:
            if image.min() < 0 or image.max() > 255 or (image % 1).any():
                raise ValueError("its pixels are not whole numbers from 0 to 255")
            image = image.astype(np.uint8)
        image = image.transpose(1, 2, 0) if image.shape[0] == 3 else image
        return image[..., [2, 1, 0]] if self._bgr and image.ndim == 3 else image


def split_archives(folder: Path) -> Iterator[Splits]:
    """Each set of files in the folder whose names differ only in the split."""
    sets: dict[str, dict[str, Path]] = {}
    for entry in entries(folder):
        if match := _NAME.fullmatch(entry.name.lower()):
            sets.setdefault(match[1], {}).setdefault(SPLIT_NAMES[match[2]], Path(entry.path))
    for files in sets.values():
        yield {split: _read(path) for split, path in files.items()}


def cifar_batches(folder: Path) -> Iterator[Splits]:
    """CIFAR-100 as its authors publish it."""
    if not all((folder / name).is_file() for name in ("train", "test", "meta")):
        return
    names = [_text(name) for name in load_pickle(folder / "meta")["fine_label_names"]]

    def read(path: Path) -> Classes:
        batch = load_pickle(path)
        album = Archive(path, lambda: batch["data"].reshape(-1, 3, 32, 32))
        return _by_label(album, (names[label] for label in batch["fine_labels"]))

    yield {split: read(folder / split) for split in ("train", "test")}


def _read(path: Path) -> Classes:
    if "_images" in path.name:
        return _read_tiered(path)
    if path.suffix == ".npz":
        refuse_web_page(path)
        if not zipfile.is_zipfile(path):
            raise UserError(f"{path} is empty, cut short or no npz file. Download it again.")
        with np.load(path) as arrays:
            images = _key(path, arrays, "features", "images", "data")
            album = Archive(path, lambda: _npz_array(path, images))
            return _by_label(album, arrays[_key(path, arrays, "targets", "labels")])
    content = load_pickle(path)
    if not isinstance(content, dict):
        raise UserError(f"{path} holds a {type(content).__name__}; expected a dict of images and labels.")
    if "class_dict" in content:
        album = Archive(path, lambda: content["image_data"])
        return {
            _text(name): [Member(album, int(i)) for i in indices] for name, indices in content["class_dict"].items()
        }
    if "data" in content:
        names = {number: name for name, number in content.get("catname2label", {}).items()}
        labels = content[_key(path, content, "labels")]
        return _by_label(Archive(path, lambda: content["data"]), (names.get(label, label) for label in labels))
    if not all(
        isinstance(images, list | np.ndarray) and len(images) and np.ndim(images[0]) == 3 for images in content.values()
    ):
        raise UserError(
            f"{path} has the keys {first_few(content)}; expected data and labels, or one array of images a class."
        )
    album = Archive(path, lambda: [image for images in content.values() for image in images])
    return _by_label(album, (name for name, images in content.items() for _ in range(len(images))))


def _read_tiered(path: Path) -> Classes:
    """tiered-ImageNet keeps its labels in a second file. OpenCV wrote its images: the arrays are BGR, the PNGs not."""
    if path.suffix == ".npz":
        album = Archive(path, lambda: _npz_array(path, "images"), bgr=True)
    else:
        album = Archive(path, lambda: load_pickle(path))
    file = path.with_name(path.name.split("_images")[0] + "_labels.pkl")
    content = load_pickle(file)
    labels = content[_key(file, content, "label_specific", "labels")]
    ids = wordnet_ids([_text(each) for each in content.get("label_specific_str", ())], path.parent)
    names = dict(enumerate(ids or ()))
    return _by_label(album, (names.get(label, label) for label in labels))


def _key(path: Path, content: Any, *expected: str) -> str:
    for key in expected:
        if key in content:
            return key
    raise UserError(f"{path} has the keys {first_few(content)}; expected {' or '.join(expected)}.")


def _by_label(album: Archive, labels: Iterable[object]) -> Classes:
    return by_class((_text(label), Member(album, index)) for index, label in enumerate(labels))


def _text(label: object) -> str:
    return label.decode() if isinstance(label, bytes) else str(label)


def _npz_array(path: Path, key: str) -> np.ndarray:
    """Unzipped to a nameless file and mapped, because numpy would read all of it into memory."""
    with zipfile.ZipFile(path) as archive, archive.open(f"{key}.npy") as member:
        version = np.lib.format.read_magic(member)
        read_header = np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
        shape, fortran, dtype = read_header(member)
        if dtype.hasobject:
            raise ValueError("it holds Python objects, not numbers")
        with in_cache(cache_root() / "spill"), tempfile.TemporaryFile(dir=cache_root()) as spill:
            shutil.copyfileobj(member, spill)
            spill.flush()
            return np.memmap(spill, dtype, "r", shape=shape, order="F" if fortran else "C")
