"""A second, closer look at each photo's subject, and a map of where a backbone finds it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from datamodules.decode import MAX_SIZE
from datamodules.system.hardware import full_precision
from fsl_baselines.backbones.backbone import Backbone
from fsl_baselines.backbones.timm_models import TimmModule

_MAP = 7  # places a side
_REACH = 2.0  # of the closer look, in standard deviations of the salient places
_CLOSEST = 0.35  # the least share of the photo's side that it covers


class Sight(NamedTuple):
    features: Tensor  # [N, looks x D]
    evidence: Tensor  # [N, side, side], with 1 where it is strongest. The side is 1 if the backbone has no map.

    @classmethod
    def of(cls, features: Tensor) -> "Sight":
        return cls(features, torch.ones_like(features[:, :1, None]))


@dataclass(frozen=True)
class Looks:
    """How an identifier sees photos: `count` times, which is 2 only if the backbone can locate a subject."""

    backbone: Backbone
    count: int

    @classmethod
    def most(cls, backbone: Backbone) -> "Looks":
        return cls(backbone, 2 if _locates(backbone) else 1)

    @cached_property
    def encoder(self) -> Backbone:
        """Gives one row for each photo, which is what the cache keeps and `sight` takes."""
        if not isinstance(module := self.backbone.module, TimmModule) or not _locates(self.backbone):
            return self.backbone
        size = self.backbone.image_size
        return replace(
            self.backbone,
            module=_Looking(module, size, self.count).eval(),
            image_size=max(size, min(self.count * size, MAX_SIZE)),  # so that the closer look has detail to find
            description=self.backbone.description | {"looks": self.count},
        )

    def sight(self, rows: Tensor) -> Sight:
        if not _locates(self.backbone):
            return Sight.of(rows)
        return Sight(rows[:, : -(_MAP**2)], rows[:, -(_MAP**2) :].reshape(rows.shape[0], _MAP, _MAP))


def _locates(backbone: Backbone) -> bool:
    """A convolutional network responds most on the subject. A transformer, which has a fixed size, does not."""
    module = backbone.module
    return isinstance(module, TimmModule) and module.has_maps and "img_size" not in backbone.description["options"]


class _Looking(nn.Module):
    def __init__(self, module: TimmModule, size: int, count: int) -> None:
        super().__init__()
        self.module, self.size, self.count, self.width = module, size, count, module.width

    def forward(self, images: Tensor) -> Tensor:
        centre = torch.zeros_like(images[:, :2, 0, 0])
        whole = images if self.count == 1 else self._square(images, centre, 1 + centre[:, :1])
        features, saliency = self.module.with_saliency(whole)
        # Half of the places or more are background.
        above = (saliency - saliency.flatten(1).sort().values[:, (saliency[0].numel() - 1) // 2, None, None]).relu()
        closer = [self.module(self._square(images, *_subject(above)))] if self.count > 1 else []
        evidence = F.interpolate(above[:, None], _MAP, mode="bilinear").flatten(1)
        return torch.cat([features, *closer, evidence / evidence.amax(dim=1, keepdim=True).clamp(min=1e-12)], dim=1)

    def _square(self, images: Tensor, centre: Tensor, radius: Tensor) -> Tensor:
        """The part around `centre` [N, 2], across and down, in coordinates that run from -1 to 1."""
        across, down = (centre[..., None] + radius[..., None] * _places(self.size, images)).unbind(dim=1)
        grid = torch.stack(torch.broadcast_tensors(across[:, None], down[:, :, None]), dim=-1)
        with full_precision(images):
            return F.grid_sample(images, grid, "bicubic", "border", align_corners=False).clamp(0, 1)


def _subject(weights: Tensor) -> tuple[Tensor, Tensor]:
    """The centre and the radius of a square around the weights [N, side, side], within the photo."""
    margins = F.normalize(torch.stack([weights.sum(dim=1), weights.sum(dim=2)], dim=1).clamp(min=1e-9), p=1, dim=2)
    places = _places(weights.shape[1], weights)
    centre = (margins * places).sum(dim=2)
    spread = (margins * (places - centre[..., None]).square()).sum(dim=2).amax(dim=1, keepdim=True).sqrt()
    radius = (_REACH * spread).clamp(_CLOSEST, 1.0)
    return centre.maximum(radius - 1).minimum(1 - radius), radius


def _places(count: int, beside: Tensor) -> Tensor:
    """The centres of equal steps from -1 to 1."""
    return (2 * torch.arange(count, device=beside.device) + 1) / count - 1
