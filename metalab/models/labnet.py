"""LabNet (Eq. 2, 3): four grouped blocks, in which lightness and colour never mix, and two tiers of embedding."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from datamodules.system.errors import UserError, require_positive
from datamodules.system.hardware import full_precision, is_small_gpu
from metalab.models.colour import COLOUR_SPACES

PENULTIMATE, LAST = 0, 1  # tiers
LIGHT, COLOUR = 0, 1  # halves

_leaky_relu = partial(nn.LeakyReLU, 0.2, inplace=True)
_PUBLISHED_WIDTHS = (1, 1.5, 4, 4)  # in multiples of the paper's H
# The blocks' widths and their activation. The second design spends less on the large early maps.
_DESIGNS: dict[int, tuple[Sequence[float], Callable[[], nn.Module]]] = {
    1: (_PUBLISHED_WIDTHS, _leaky_relu),
    2: ((1, 2, 4, 10), nn.GELU),
}


class LabBlock(nn.Sequential):
    """Pooling "early", before the normalisation, leaves that a quarter of the pixels; the paper pools "late"."""

    def __init__(
        self, convolution: nn.Conv2d, activation: nn.Module, pool: str | None = "early", dropout: float = 0.0
    ) -> None:
        super().__init__(
            convolution,
            *[nn.MaxPool2d(2)] * (pool == "early"),
            nn.BatchNorm2d(convolution.out_channels),
            *[nn.MaxPool2d(2)] * (pool == "late"),
            activation,
            *[nn.Dropout2d(dropout)] * (dropout > 0),
        )
        self.bulky = pool == "late" and not dropout  # the first published blocks, whose maps are large

    def forward(self, maps: Tensor) -> Tensor:
        if self.bulky and self.training and not torch.compiler.is_compiling() and is_small_gpu(maps.device):
            return checkpoint(super().forward, maps, use_reentrant=False)  # the backward pass computes them again
        return super().forward(maps)


class GlobalMean(nn.Module):
    """Unlike AdaptiveAvgPool2d, it hands back a channels-last gradient, on which the activations are far faster."""

    def forward(self, maps: Tensor) -> Tensor:
        return maps.permute(0, 2, 3, 1).flatten(1, 2).mean(dim=1)


class Tier(nn.Module):
    """Feature maps to [N, 2, embedding]: the light and the colour half, each through a layer of its own."""

    def __init__(self, pool: nn.Module, features: int, embedding: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.pool, self.dropout = pool, nn.Dropout(dropout)
        self.halves = nn.ModuleList(
            nn.Sequential(nn.Linear(features // 2, embedding, bias=False), nn.BatchNorm1d(embedding)) for _ in range(2)
        )

    def forward(self, maps: Tensor) -> Tensor:
        pooled = self.dropout(self.pool(maps).flatten(1).float())
        with full_precision(pooled):
            return torch.stack(
                [layer(half) for layer, half in zip(self.halves, pooled.chunk(2, dim=1), strict=True)], dim=1
            )

    def set_origin(self, origin: Tensor | None) -> None:
        """Through the running means, which training does not use. None zeroes them.

        `origin` [2, embedding] is the point, as it is embedded with zero running means, that is to become zero.
        """
        for half, layer in enumerate(self.halves):
            norm: Any = layer.get_submodule("1")
            scale = (norm.running_var + norm.eps).sqrt() / norm.weight
            norm.running_mean[:] = 0 if origin is None else origin[half] * scale


class LabNet(nn.Module):
    """RGB [N, 3, H, W] to embeddings [N, tier, half, embedding]."""

    def __init__(self, blocks: Sequence[nn.Module], tiers: list[Tier], colour_space: str = "lab") -> None:
        super().__init__()
        if colour_space not in COLOUR_SPACES:
            raise UserError(f"model.colour_space must be {' or '.join(COLOUR_SPACES)}, not {colour_space!r}.")
        self.transform = COLOUR_SPACES[colour_space]()
        self.trunk, self.last_block = nn.Sequential(*blocks[:3]), blocks[3]
        self.tiers = nn.ModuleList(tiers)
        self.to(memory_format=torch.channels_last)

    @classmethod
    def pooled(
        cls,
        hidden: int,
        embedding: int,
        colour_space: str = "lab",
        groups: int = 2,
        stride: int = 1,
        design: int = 2,
        dropout: float = 0.0,
    ) -> "LabNet":
        """With global pooling, for images of any size. `stride` is the first convolution's."""
        if design not in _DESIGNS:
            raise UserError(f"model.labnet must be 1 or 2, not {design}.")
        multiples, activation = _DESIGNS[design]
        first, second, third, fourth = widths(hidden, embedding, multiples)
        blocks = [
            LabBlock(grouped_convolution(4, first, groups, 2 * stride + 1, stride), activation()),
            LabBlock(grouped_convolution(first, second, groups), activation()),
            LabBlock(grouped_convolution(second, third, groups), activation()),
            LabBlock(grouped_convolution(third, fourth, groups), activation(), pool=None),
        ]
        return cls(blocks, [Tier(GlobalMean(), width, embedding, dropout) for width in (third, fourth)], colour_space)

    @classmethod
    def published(cls, hidden: int, embedding: int, image_size: int) -> "LabNet":
        """The paper's layers, which flatten the feature maps and so fix the image size."""
        side = (image_size // 2 - 2) // 8
        if side < 1:
            raise UserError(
                f"model=metalab_paper needs images of at least 20 pixels, not data.image_size={image_size}."
            )
        first, second, wide, _ = widths(hidden, embedding, _PUBLISHED_WIDTHS)
        blocks = [
            LabBlock(grouped_convolution(4, first), _leaky_relu(), "late"),
            LabBlock(grouped_convolution(first, second, padded=False), _leaky_relu(), "late"),
            LabBlock(grouped_convolution(second, wide), _leaky_relu(), "late", dropout=0.4),
            LabBlock(grouped_convolution(wide, wide), _leaky_relu(), "late", dropout=0.5),
        ]
        return cls(blocks, [Tier(pool, wide * side**2, embedding) for pool in (nn.MaxPool2d(2), nn.Identity())])

    def forward(self, images: Tensor) -> Tensor:
        penultimate = self.trunk(self.transform(images))
        maps = penultimate, self.last_block(penultimate)
        return torch.stack([tier(each) for tier, each in zip(self.tiers, maps, strict=True)], dim=1)


def grouped_convolution(
    inputs: int, outputs: int, groups: int = 2, kernel: int = 3, stride: int = 1, padded: bool = True
) -> nn.Conv2d:
    if groups not in (1, 2):
        raise UserError(f"model.groups must be 2, or 1 to let light and colour mix; not {groups}.")
    return nn.Conv2d(inputs, outputs, kernel, stride, padded * (kernel // 2), groups=groups, bias=False)


def widths(hidden: int, embedding: int, multiples: Sequence[float]) -> list[int]:
    require_positive(**{"model.hidden": hidden, "model.embedding": embedding})
    if hidden % 4:
        raise UserError(f"model.hidden must be a multiple of 4, so that every block splits in two; not {hidden}.")
    return [int(hidden * multiple) for multiple in multiples]
