"""How much a photo resembles the reference photos, and how little is unusual."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from datamodules.system.hardware import chunk_size
from fsl_baselines.identifier.references import References, can_be_held_out
from fsl_baselines.identifier.ridge import HeldOut, KernelRidge
from fsl_baselines.identifier.space import Space

NO_COSINE = -2.0
_NEIGHBOURS = 3  # one may be alike by chance
_DETAILS = 0.7  # see `Space`. Whitening is left out, since it sets the references further apart than new photos.
_MOST_PROBES = 2000
_MOST_SINGLE = 0.05  # of the photos in classes of one specimen, for whose scores no others can stand in
_LEAST_SPECIMENS = 19  # held out: with fewer, even the lowest of them would flag more than one good photo in twenty
_ENOUGH_CLASSES = 5  # for those to come from, unless fewer are already half of all


@dataclass(frozen=True)
class Resemblance:
    space: Space
    neighbours: int  # a photo's nearness is its mean cosine to so many of the nearest references
    trust: Tensor  # [classes]: the weights on a photo's logits, the largest of which adds to its resemblance
    features: Tensor  # of the references
    labels: Tensor
    held_out: Tensor  # their own resemblances when held out, from the lowest; none if there is too little evidence
    shares: Tensor  # of good photos, that fall under each of those

    @classmethod
    def fit(
        cls,
        references: References,
        fitted: tuple[KernelRidge, HeldOut] | None = None,
        space: Space | None = None,
        neighbours: int = _NEIGHBOURS,
    ) -> "Resemblance":
        """Cosines tell an unrelated subject. A `fitted` classifier's low scores tell a look-alike better."""
        features, labels, groups = references.features, references.labels, references.groups
        space = space or Space.fit(features, (1 / references.looks,) * references.looks, references.width, _DETAILS)
        trust = space.mean.new_zeros(len(references.names))
        untested = cls(space, neighbours, trust, features, labels, trust[:0], trust[:0])
        # A new photo of a class with one specimen has less to resemble. Such classes cannot be probed: others stand in.
        single = 1 - can_be_held_out(labels, groups).double().mean()
        if fitted and single <= _MOST_SINGLE:
            ridge, (logits, _, probes) = fitted
            logits, probes = (each[:: len(probes) // _MOST_PROBES + 1] for each in (logits, probes))
        else:
            ridge, logits, probes = None, trust[None], references.probes(_MOST_PROBES)
        enough_classes = min(_ENOUGH_CLASSES, len(references.names) / 2)
        if len(groups[probes].unique()) < _LEAST_SPECIMENS or len(labels[probes].unique()) < enough_classes:
            return untested

        parts = probes.split(chunk_size(labels.device, len(labels) // 4 + 1))
        nearness = torch.cat([untested._held_out(part, groups) for part in parts], dim=1)
        if ridge:  # so that the cosines and the scores count alike
            trust = nearness[0].std() / ((logits / ridge.factors).amax(dim=1).std() + 1e-3) / ridge.factors.double()
        held_out, order = (nearness + (logits * trust).amax(dim=1)).flatten().sort()
        ranks = torch.stack([1 - single, single]).repeat_interleave(len(probes))[order].cumsum(dim=0)
        return replace(untested, trust=trust, held_out=held_out, shares=ranks / (len(probes) + 1))

    def cosines(self, features: Tensor) -> Tensor:
        """[N, references]."""
        return self.space(features) @ self._units.T

    def typicality(self, cosines: Tensor, logits: Tensor) -> Tensor:
        """[N]: about the share of the classes' own photos that resemble the references less than each of these."""
        if not len(self.held_out):
            return torch.ones_like(cosines[:, 0])
        return torch.where(self.of(cosines, logits)[:, None] < self.held_out, self.shares, 1.0).amin(dim=1)

    def of(self, cosines: Tensor, logits: Tensor) -> Tensor:
        return self._nearness(cosines) + (logits * self.trust).amax(dim=1)

    def _nearness(self, cosines: Tensor) -> Tensor:
        """[N]. It counts no more neighbours than the nearest one's class has photos, for the sake of rare classes."""
        nearest, numbers = cosines.topk(min(self.neighbours, len(self.labels)))
        photos = ((self.labels == self.labels[numbers[:, :1]]) & (cosines > NO_COSINE)).sum(dim=1, keepdim=True)
        counted = (torch.arange(nearest.shape[1], device=nearest.device) < photos).to(nearest.dtype)
        return (nearest * counted).sum(dim=1) / counted.sum(dim=1)

    @cached_property
    def _units(self) -> Tensor:
        return torch.cat([self.space(part) for part in self.features.split(4096)])

    def _held_out(self, probes: Tensor, groups: Tensor) -> Tensor:
        """[2, probes]: each one's nearness without its own group; and the same if its class had only one other."""
        labels, own, cosines = self.labels, probes[:, None], self._units[probes] @ self._units.T
        same_class, same_group = labels == labels[own], groups == groups[own]
        # The next photo after the probe, going round, so that each probe meets another.
        steps = (torch.arange(len(labels), device=labels.device) - own) % len(labels)
        other = groups[steps.masked_fill_(~same_class | same_group, len(labels)).argmin(dim=1, keepdim=True)]
        hidden = same_group, same_class & (groups != other)
        return torch.stack([self._nearness(cosines.masked_fill_(each, NO_COSINE)) for each in hidden])
