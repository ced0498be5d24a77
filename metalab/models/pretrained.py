"""A pretrained backbone as MetaLab's encoder."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from datamodules.augment import unit_range
from datamodules.system.hardware import images_per_chunk
from fsl_baselines.backbones.pretrained import untrained


class PretrainedEncoder(nn.Module):
    """RGB of any size to the last layer [N, D], less `centre`, which is to be the training classes' mean."""

    centre: Tensor

    def __init__(self, description: dict[str, Any]) -> None:
        """With random weights, from a `Backbone`'s description and its "image_size"."""
        super().__init__()
        self.module, self.image_size = untrained(description), description["image_size"]
        self.register_buffer("centre", torch.zeros(self.module.width))

    def forward(self, images: Tensor) -> Tensor:
        # Callers size their chunks by the stored images, which may be far smaller.
        parts = images.split(images_per_chunk(images.device, self.image_size))
        return torch.cat([self.module(self._resized(part))[:, : len(self.centre)] for part in parts]) - self.centre

    def _resized(self, images: Tensor) -> Tensor:
        return F.interpolate(unit_range(images), self.image_size, mode="bicubic", antialias=True).clamp(0, 1)
