"""The colour transform of Eq. 1."""

import torch
from kornia.color import rgb_to_lab
from torch import Tensor

from datamodules.augment import unit_range
from datamodules.hardware import full_precision


def to_llab(images: Tensor) -> Tensor:
    """sRGB [N, 3, H, W], uint8 or from 0 to 1, through XYZ to the channels L, L, a, b, each about -1 to 1."""
    with full_precision(images):  # in half precision Lab is off by whole units, which the eye can see
        light, a, b = rgb_to_lab(unit_range(images).contiguous()).unbind(1)
        return _channels_last(light / 50 - 1, light / 50 - 1, a / 100, b / 100)


def to_ggrb(images: Tensor) -> Tensor:
    """The RGB stand-in for ablations: green, the channel nearest to lightness, takes the place of L."""
    red, green, blue = (2 * unit_range(images) - 1).unbind(1)
    return _channels_last(green, green, red, blue)


def _channels_last(*channels: Tensor) -> Tensor:
    return torch.stack(channels, dim=-1).permute(0, 3, 1, 2)


COLOUR_SPACES = {"lab": to_llab, "rgb": to_ggrb}
