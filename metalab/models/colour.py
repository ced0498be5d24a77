"""The colour transform of Eq. 1."""

import torch
from kornia.color import rgb_to_linear_rgb, rgb_to_xyz
from torch import Tensor, nn

from datamodules.augment import unit_range
from datamodules.system.hardware import full_precision

_WHITE = (0.95047, 1.0, 1.08883)  # D65, in XYZ
_DARK = 0.008856  # below this share of white, Lab's cube root gives way to a straight line


class LabChannels(nn.Module):
    """sRGB [N, 3, H, W], uint8 or from 0 to 1, through XYZ to the channels L, L, a, b, each about -1 to 1.

    Kornia's `rgb_to_lab` gives the same values, but sends its constants to the GPU, and waits, at every call.
    """

    to_xyz: Tensor
    to_llab: Tensor
    offset: Tensor

    def __init__(self) -> None:
        super().__init__()
        with full_precision(pure := torch.eye(3)[..., None, None]):
            primaries = rgb_to_xyz(pure).flatten(1)
        light, a, b = [0, 116 / 50, 0], [5, -5, 0], [0, 2, -2]  # L / 50 - 1, a / 100 and b / 100
        self.register_buffer("to_xyz", primaries / torch.tensor(_WHITE), persistent=False)
        self.register_buffer("to_llab", torch.tensor([light, light, a, b]).T.contiguous(), persistent=False)
        self.register_buffer("offset", torch.tensor([-66 / 50, -66 / 50, 0, 0]), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        with full_precision(images):  # in half precision Lab is off by whole units, which the eye can see
            xyz = rgb_to_linear_rgb(unit_range(images)).permute(0, 2, 3, 1) @ self.to_xyz
            cube_roots = (xyz.clamp(min=_DARK).log2() / 3).exp2()  # on a CPU, several times as fast as `pow`
            roots = torch.where(xyz > _DARK, cube_roots, 7.787 * xyz + 4 / 29)
            return (roots @ self.to_llab + self.offset).permute(0, 3, 1, 2)


class RgbChannels(nn.Module):
    """The stand-in for ablations, G, G, R, B: green, the channel nearest to lightness, takes the place of L."""

    def forward(self, images: Tensor) -> Tensor:
        red, green, blue = (2 * unit_range(images) - 1).unbind(1)
        return torch.stack([green, green, red, blue], dim=-1).permute(0, 3, 1, 2)


COLOUR_SPACES = {"lab": LabChannels, "rgb": RgbChannels}
