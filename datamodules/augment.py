"""Augmentation of a whole batch on its device, with a separate draw for every image."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from datamodules.system.hardware import full_precision, to_device

_LUMA = np.array([0.299, 0.587, 0.114])
LARGE_IMAGE = 64  # pixels; from this side, random crops and zoomed views help, and below it they do not
_STRETCH = 0.25  # the largest logarithm of a crop's aspect ratio


def unit_range(images: Tensor) -> Tensor:
    """RGB from 0 to 1, whether it comes straight from a store or from `Augment`."""
    return images / 255 if images.dtype == torch.uint8 else images.float()


@dataclass(frozen=True)
class Augment:
    """Each field is the largest change; all zero leaves an image as it is.

    The geometry is one resampling and the colour changes are one 3x3 matrix, however many are switched on.
    """

    shift: int = 0  # pixels
    flip: bool = False
    zoom: float = 0.0  # keeps from 1 - zoom to all of each side
    rotation: float = 0.0  # degrees
    brightness: float = 0.0
    contrast: float = 0.0
    saturation: float = 0.0
    crop: float = 0.0  # keeps from 1 - crop to all of the area, anywhere in the image and a little stretched
    size: int | None = None  # of the result, in pixels, if not the image's own

    def __call__(self, images: Tensor, rng: np.random.Generator) -> Tensor:
        """uint8 [N, 3, H, H] to float in [0, 1]."""
        count, _, size, _ = images.shape
        draws = to_device(np.hstack([self._geometry(rng, count, size), self._colour(rng, count)]), images.device)
        geometry, colour, towards_grey = draws[:, :6].view(-1, 2, 3), draws[:, 6:15].view(-1, 3, 3), draws[:, 15:]
        with full_precision(images):
            shape = [count, 3, self.size or size, self.size or size]
            grid = F.affine_grid(geometry, shape, align_corners=False)
            moved = F.grid_sample(images.float(), grid, padding_mode="reflection", align_corners=False).flatten(2)
            grey = (moved.mean(2) * towards_grey).sum(1)
            return torch.baddbmm(grey.view(-1, 1, 1), colour, moved).clamp_(0, 1).view(shape)

    def _geometry(self, rng: np.random.Generator, count: int, size: int) -> np.ndarray:
        """[N, 6]: the affine map from output to input coordinates, which run from -1 to 1."""
        scale = 1 - self.zoom * rng.random(count)
        angle = np.radians(self.rotation * rng.uniform(-1, 1, count))
        mirror = np.where(self.flip & (rng.random(count) < 0.5), -1, 1)
        right, down = rng.integers(-self.shift, self.shift + 1, (2, count)) * 2 / size
        cos, sin = scale * np.cos(angle), scale * np.sin(angle)
        width = height = np.ones(count)
        if self.crop:
            area, aspect = 1 - self.crop * rng.random(count), np.exp(_STRETCH * rng.uniform(-1, 1, count))
            width, height = np.sqrt([area * aspect, area / aspect]).clip(max=1)
            right, down = [right, down] + (1 - np.array([width, height])) * rng.uniform(-1, 1, (2, count))
        across = width * mirror
        return np.stack([cos * across, -sin * height, right, sin * across, cos * height, down], 1, dtype=np.float32)

    def _colour(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """[N, 12]: the matrix on each pixel's RGB, then the weights of the image's mean RGB in the offset."""
        limits = np.array([self.brightness, self.contrast, self.saturation]).reshape(3, 1, 1, 1)
        brightness, contrast, saturation = 1 + limits * rng.uniform(-1, 1, (3, count, 1, 1))
        matrix = brightness * contrast * (saturation * np.eye(3) + (1 - saturation) * _LUMA)
        offset = brightness * (1 - contrast) * _LUMA
        return (np.concatenate([matrix, offset], axis=1).reshape(count, 12) / 255).astype(np.float32)


# For photos of specimens. It has no flips, since a mirrored shell coils the wrong way.
FOR_SPECIMENS = Augment(rotation=20, zoom=0.1, brightness=0.2)
