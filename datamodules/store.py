"""Images decoded once into a memory-mapped uint8 file, keyed by their content and size."""

import hashlib
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from datamodules.decode import VERSION, UnreadableImages, decode_all
from datamodules.pictures import (
    Classes,
    Picture,
    Splits,
    counts_of,
    digests,
    file_digests,
    flatten,
    groups_of,
    labels_of,
)
from datamodules.system.atomic import atomic_write, remove_partial
from datamodules.system.cache import Table, cache_root, locked, trim
from datamodules.system.hardware import to_device


class Store:
    """The images of some classes, class after class. Index it to get uint8 [..., 3, H, W], channels last."""

    def __init__(self, classes: Classes, size: int, fit: str = "crop") -> None:
        pictures = flatten(classes)
        self.counts = counts_of(classes)
        self.labels, self.groups = labels_of(classes), groups_of(classes)
        self.size = size
        self.key = store_key(classes, size, fit)
        self.path = cache_root() / "stores" / f"{self.key}-{VERSION}.u8"
        self.device = torch.device("cpu")
        self._pixels = _packed(pictures, size, fit, self.path)
        self._resident: Tensor | None = None

    def __len__(self) -> int:
        return len(self._pixels)

    def __repr__(self) -> str:
        return f"Store({len(self):,} images of {len(self.counts)} classes, at {self.size} px)"

    def to(self, device: torch.device) -> "Store":
        """Deliver images on `device`. They move there for good if they take under a fifth of its free memory."""
        if device != self.device:
            self.device, self._resident = device, None
            if device.type == "cuda" and self._pixels.nbytes < torch.cuda.mem_get_info(device)[0] / 5:
                self._resident = torch.empty(self._pixels.shape, dtype=torch.uint8, device=device)
                for start in range(0, len(self), 4096):
                    self._resident[start : start + 4096] = torch.tensor(self._pixels[start : start + 4096])
        return self

    def sample(self, most: int = 512) -> Tensor:
        """Images from all through the store: by default, enough for their mean."""
        return self[np.unique(np.linspace(0, len(self) - 1, most, dtype=np.int64))]

    def __getitem__(self, indices: np.ndarray) -> Tensor:
        if self._resident is None:
            pixels = to_device(np.take(self._pixels, indices, axis=0), self.device)
        else:
            pixels = self._resident[to_device(indices, self.device)]
        return pixels.movedim(-1, -3)


def store_key(classes: Classes, size: int, fit: str) -> str:
    """Checkpoints record it, to know their images again, so its recipe never changes."""
    return hashlib.sha256(f"1 {size} {fit}".encode() + b"".join(digests(flatten(classes)))).hexdigest()[:32]


def pack_splits(splits: Splits, size: int, fit: str) -> dict[str, Store]:
    """A store for each split; the bad files of all of them are named in one message."""
    stores, problems = {}, dict[Picture, str]()
    for split, classes in splits.items():
        try:
            stores[split] = Store(classes, size, fit)
        except UnreadableImages as error:
            problems |= error.problems
    if problems:
        raise UnreadableImages(problems)
    return stores


def _packed(pictures: list[Picture], size: int, fit: str, path: Path) -> np.ndarray:
    """The store's pixels. It is written unless it is there with the very bytes that were written."""
    written, key = Table("stores"), path.name.encode()
    with locked(path):
        if written.get([key]).get(key) != file_digests([str(path)])[0]:
            remove_partial(path)
            with atomic_write(path) as file:
                for pixels in decode_all(pictures, size, fit, "Packing"):
                    file.write(pixels.tobytes())
            written.put({key: file_digests([str(path)])[0]})
        mapped = np.memmap(path, np.uint8, "r", shape=(len(pictures), size, size, 3))
    trim()  # what is mapped stays readable
    return mapped
