"""LabNet (Eq. 2, 3): four grouped blocks, in which lightness and colour never mix, and two tiers of embedding."""

import torch
from torch import Tensor, nn

from datamodules.errors import UserError, require_positive
from datamodules.hardware import full_precision
from metalab.colour import COLOUR_SPACES

PENULTIMATE, LAST = 0, 1  # tiers
LIGHT, COLOUR = 0, 1  # halves


class LabBlock(nn.Sequential):
    def __init__(
        self,
        inputs: int,
        outputs: int,
        groups: int,
        *,
        pool: str | None = "early",
        padding: int = 1,
        dropout: float = 0.0,
    ) -> None:
        """Pooling "early", before the normalisation, leaves it a quarter of the pixels; the paper pools "late"."""
        super().__init__(
            nn.Conv2d(inputs, outputs, 3, padding=padding, groups=groups, bias=False),
            *[nn.MaxPool2d(2)] * (pool == "early"),
            nn.BatchNorm2d(outputs),
            *[nn.MaxPool2d(2)] * (pool == "late"),
            nn.LeakyReLU(0.2, inplace=True),
            *[nn.Dropout2d(dropout)] * (dropout > 0),
        )


class Tier(nn.Module):
    """Feature maps to [N, 2, embedding]: the light and the colour half, each through a layer of its own."""

    def __init__(self, pool: nn.Module, features: int, embedding: int) -> None:
        super().__init__()
        self.pool = pool
        self.halves = nn.ModuleList(
            nn.Sequential(nn.Linear(features // 2, embedding, bias=False), nn.BatchNorm1d(embedding)) for _ in range(2)
        )

    def forward(self, maps: Tensor) -> Tensor:
        pooled = self.pool(maps).flatten(1).float()
        with full_precision(pooled):
            return torch.stack(
                [layer(half) for layer, half in zip(self.halves, pooled.chunk(2, dim=1), strict=True)], dim=1
            )


class LabNet(nn.Module):
    """RGB [N, 3, H, W] to embeddings [N, tier, half, embedding]."""

    def __init__(self, blocks: list[LabBlock], tiers: list[Tier], colour_space: str = "lab") -> None:
        super().__init__()
        if colour_space not in COLOUR_SPACES:
            raise UserError(f"model.colour_space must be {' or '.join(COLOUR_SPACES)}, not {colour_space!r}.")
        self.transform = COLOUR_SPACES[colour_space]
        self.trunk, self.last_block = nn.Sequential(*blocks[:3]), blocks[3]
        self.tiers = nn.ModuleList(tiers)
        self.to(memory_format=torch.channels_last)

    @classmethod
    def pooled(cls, hidden: int, embedding: int, colour_space: str = "lab", groups: int = 2) -> "LabNet":
        """With global pooling, for images of any size."""
        if groups not in (1, 2):
            raise UserError(f"model.groups must be 2, or 1 to let light and colour mix; not {groups}.")
        first, second, wide = _widths(hidden, embedding)
        blocks = [
            LabBlock(4, first, groups),
            LabBlock(first, second, groups),
            LabBlock(second, wide, groups),
            LabBlock(wide, wide, groups, pool=None),
        ]
        return cls(blocks, [Tier(nn.AdaptiveAvgPool2d(1), wide, embedding) for _ in range(2)], colour_space)

    @classmethod
    def published(cls, hidden: int, embedding: int, image_size: int) -> "LabNet":
        """The paper's layers, which flatten the feature maps and so fix the image size."""
        side = (image_size // 2 - 2) // 8
        if side < 1:
            raise UserError(
                f"model=metalab_paper needs images of at least 20 pixels, not data.image_size={image_size}."
            )
        first, second, wide = _widths(hidden, embedding)
        blocks = [
            LabBlock(4, first, 2, pool="late"),
            LabBlock(first, second, 2, pool="late", padding=0),
            LabBlock(second, wide, 2, pool="late", dropout=0.4),
            LabBlock(wide, wide, 2, pool="late", dropout=0.5),
        ]
        return cls(blocks, [Tier(pool, wide * side**2, embedding) for pool in (nn.MaxPool2d(2), nn.Identity())])

    def forward(self, images: Tensor) -> Tensor:
        penultimate = self.trunk(self.transform(images))
        maps = penultimate, self.last_block(penultimate)
        return torch.stack([tier(each) for tier, each in zip(self.tiers, maps, strict=True)], dim=1)


def _widths(hidden: int, embedding: int) -> tuple[int, int, int]:
    require_positive(**{"model.hidden": hidden, "model.embedding": embedding})
    if hidden % 4:
        raise UserError(f"model.hidden must be a multiple of 4, so that every block splits in two; not {hidden}.")
    return hidden, hidden * 3 // 2, hidden * 4
