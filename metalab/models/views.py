"""The views of an image whose embeddings are averaged: whole or its centre, smaller or larger, mirrored or not."""

from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor

from datamodules.augment import unit_range


class View(NamedTuple):
    crop: float = 1.0  # the share of each side that is kept
    scale: float = 1.0  # against the resolution that the encoder was trained at
    mirrored: bool = False

    def of(self, images: Tensor, resolution: int) -> Tensor:
        """RGB [N, 3, H, W], uint8 or from 0 to 1, to float RGB at this view's size."""
        for dim in (2, 3):
            kept = round(self.crop * images.shape[dim])
            images = images.narrow(dim, (images.shape[dim] - kept) // 2, kept)
        images, side = unit_range(images), round(self.scale * resolution)
        if images.shape[2:] != (side, side):
            images = F.interpolate(images, side, mode="bilinear", antialias=True)
        return images.flip(-1) if self.mirrored else images


# The most useful first.
VIEWS = (
    View(),
    View(mirrored=True),
    View(scale=1.25),
    View(crop=0.65, mirrored=True),
    View(scale=1.25, mirrored=True),
    View(crop=0.65),
)
