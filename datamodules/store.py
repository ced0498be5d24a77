"""Images decoded once into a memory-mapped uint8 file, keyed by their content and size."""

import hashlib
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from datamodules.decode import UnreadableImages, decode_all
from datamodules.pictures import Classes, Picture, Splits, digests, file_digests, flatten, labels_of
from datamodules.system.atomic import atomic_write, remove_partial
from datamodules.system.cache import Table, cache_folder, locked
from datamodules.system.hardware import to_device

_VERSION = 1  # raise it when decoding changes a pixel


class Store:
    """The images of some classes, class after class. Index it to get uint8 [..., 3, H, W], channels last."""

    def __init__(self, classes: Classes, size: int, fit: str = "crop") -> None:
        pictures = flatten(classes)
        self.counts = {name: len(members) for name, members in classes.items()}
        self.labels = labels_of(classes)
        self.size = size
        self.key = hashlib.sha256(f"{_VERSION} {size} {fit}".encode() + b"".join(digests(pictures))).hexdigest()[:32]
        self.path = cache_folder("stores") / f"{self.key}.u8"
        _pack(pictures, size, fit, self.path)
        self.device = torch.device("cpu")
        self._pixels = np.memmap(self.path, np.uint8, "r", shape=(len(pictures), size, size, 3))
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

    def __getitem__(self, indices: np.ndarray) -> Tensor:
        if self._resident is None:
            pixels = to_device(np.take(self._pixels, indices, axis=0), self.device)
        else:
            pixels = self._resident[to_device(indices, self.device)]
        return pixels.movedim(-1, -3)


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


def _pack(pictures: list[Picture], size: int, fit: str, path: Path) -> None:
    """Write the store, unless it is there with the very bytes that were written."""
    written, key = Table("stores"), path.name.encode()
    with locked(path):
        if written.get([key]).get(key) == file_digests([str(path)])[0]:
            return
        remove_partial(path)
        with atomic_write(path) as file:
            for pixels in decode_all(pictures, size, fit, "Packing"):
                file.write(pixels.tobytes())
        written.put({key: file_digests([str(path)])[0]})
