"""Any torch or learn2learn dataset of (image, label) as a source."""

import hashlib
from typing import Any

import numpy as np
import torch
from PIL import Image

from datamodules.pictures import Classes, Member, Raw, by_class
from datamodules.system.errors import UserError
from datamodules.system.parallel import progress


class _DatasetAlbum:
    def __init__(self, dataset: Any) -> None:
        self.dataset, self.name = dataset, type(dataset).__name__
        # A dataset has no file to watch, so one pass over it finds both its labels and whether it has changed.
        content, self.labels = hashlib.sha256(), []
        for index in progress("Reading", range(len(dataset)), unit="image"):
            image, label = dataset[index]
            pixels = np.asarray(_raw(image))
            content.update(repr(pixels.shape).encode() + pixels.tobytes())
            self.labels.append(label.item() if hasattr(label, "item") else label)
        self.digest = content.digest()[:16]

    def __getitem__(self, index: int) -> Raw:
        return _raw(self.dataset[index][0])


def _raw(image: Any) -> np.ndarray | Image.Image:
    if isinstance(image, Image.Image):
        return image
    pixels = image.numpy(force=True) if isinstance(image, torch.Tensor) else np.asarray(image)
    if pixels.ndim == 3 and pixels.shape[0] in (1, 3):
        pixels = pixels.transpose(1, 2, 0)
    if pixels.dtype != np.uint8:
        # learn2learn's mini-ImageNet gives whole numbers up to 255 as floats; ToTensor gives fractions of one.
        pixels = pixels * 255 if pixels.max() <= 1 else pixels
        if pixels.min() < 0 or pixels.max() > 255:
            raise UserError("The dataset's images are normalised. Remove that transform: Lab needs plain RGB values.")
        pixels = pixels.round().astype(np.uint8)
    return pixels[..., 0] if pixels.shape[2:] == (1,) else pixels


def read_dataset(dataset: Any) -> Classes:
    """Its images by class. They may be Pillow images, arrays or tensors, and must not be randomly transformed."""
    album, names = _DatasetAlbum(dataset), getattr(dataset, "classes", None)
    labels = (str(names[label] if names else label) for label in album.labels)
    return by_class((label, Member(album, index)) for index, label in enumerate(labels))
