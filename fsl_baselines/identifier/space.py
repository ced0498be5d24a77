"""From a photo's features to the unit vector by which it is compared with others."""

from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

_MOST_PHOTOS, _MOST_AXES = 2000, 128  # from which a layer's strongest directions are found, and how many


@dataclass(frozen=True)
class Space:
    looks: Tensor  # the weight of each
    mean: Tensor
    spread: Tensor
    width: int  # of the last layer; any further features are the middle layer's
    details: float  # the middle layer's weight against the last's
    axes: Tensor  # [D, K]: the strongest directions, each as long as the root of the share that is taken out of it

    def __call__(self, features: Tensor) -> Tensor:
        """[N, looks x D] to [N, D]."""
        last, middle = (F.normalize(each) for each in self._layers(features))
        return F.normalize(torch.cat([last, self.details**0.5 * middle], dim=1)) if middle.shape[1] else last

    @classmethod
    def plain(cls, length: int, width: int | None) -> "Space":
        """In which the product of two photos is the cosine of their last layers."""
        ones = torch.ones(length, dtype=torch.float64)
        return cls(ones[:1], 0 * ones, ones, width or length, 0.0, ones.new_zeros(length, 0))

    @classmethod
    def fit(cls, features: Tensor, looks: tuple[float, ...], width: int | None, details: float) -> "Space":
        """Centred on these photos. It is in double precision, so that the rounding of a batch shows in no answer."""
        weights = torch.tensor(looks, dtype=torch.float64, device=features.device)
        mixed = _mixed(features, weights)
        variance, width = mixed.var(dim=0), width or mixed.shape[1]
        spread = (variance + variance.mean() * 10 / len(mixed) + 1e-12).sqrt()  # a few photos say little of it
        spread[:width] = 1  # the last layer's own scales are informative, the middle one's are not
        return cls(weights, mixed.mean(dim=0), spread, width, details, spread.new_zeros(len(spread), 0))

    def whitened(self, features: Tensor, floor: float) -> "Space":
        """With the directions in which these photos differ most turned down: those of broad kinds, poses and scenes.

        A direction keeps its length if its variance is well under `floor` times the mean.
        """

        def axes(layer: Tensor) -> Tensor:
            _, lengths, directions = torch.linalg.svd(layer, full_matrices=False)
            variances = lengths.square() + 1e-12
            kept = (1 + variances / (floor * variances.mean())).rsqrt()
            return (directions.T * (1 - kept).sqrt())[:, :_MOST_AXES]

        some = features[:: -(-len(features) // _MOST_PHOTOS)]
        return replace(self, axes=torch.block_diag(*(axes(layer) for layer in self._layers(some) if layer.shape[1])))

    def _layers(self, features: Tensor) -> tuple[Tensor, Tensor]:
        centred = (_mixed(features, self.looks) - self.mean) / self.spread
        if self.axes.shape[1]:
            centred = centred - centred @ self.axes @ self.axes.T
        return centred[:, : self.width], centred[:, self.width :]


def _mixed(features: Tensor, looks: Tensor) -> Tensor:
    return (features.unflatten(1, (len(looks), -1)) * looks[:, None]).sum(dim=1)
