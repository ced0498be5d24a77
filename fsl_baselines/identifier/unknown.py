"""The similarity under which a photo resembles no class."""

import torch
from torch import Tensor

from fsl_baselines.identifier.references import References, can_be_held_out

NO_THRESHOLD = -1.0  # which no similarity is under
_FLAGGED = 0.05  # the share of the classes' own photos that is called unknown
_LEAST_SPECIMENS = 19  # held out: with fewer, even the lowest of them would flag more than that share
_ENOUGH_CLASSES = 5  # for those to come from, unless fewer are already half of all


def threshold_for(references: References) -> float:
    """What nearly all photos reach with a photo of another specimen, if there is enough evidence to say."""
    labels, groups, probes = references.labels, references.groups, references.probes()
    enough_classes = min(_ENOUGH_CLASSES, len(references.names) / 2)
    if len(groups[probes].unique()) < _LEAST_SPECIMENS or len(labels[probes].unique()) < enough_classes:
        return NO_THRESHOLD
    among_all, beside_one = _closest(references, probes)
    # A new photo of a class with one specimen has less to resemble. Such classes cannot be probed, so others stand in.
    single = 1 - can_be_held_out(labels, groups).double().mean()
    similarities, order = torch.cat([among_all, beside_one]).sort()
    ranks = torch.stack([1 - single, single]).repeat_interleave(len(probes))[order].cumsum(dim=0)
    return similarities[ranks <= _FLAGGED * (len(probes) + 1) + 1e-9].max().item()


def _closest(references: References, probes: Tensor) -> tuple[Tensor, Tensor]:
    """Each probe's highest cosine outside its own group; and the same if its class had only one other group."""
    labels, groups, among_all, beside_one = references.labels, references.groups, [], []
    for cosines in references.cosines(references.features[probes]):
        own, probes = probes[: len(cosines), None], probes[len(cosines) :]
        same_class, same_group = labels == labels[own], groups == groups[own]
        # The next photo after the probe, going round, so that each probe meets another.
        steps = (torch.arange(len(labels), device=labels.device) - own) % len(labels)
        other = groups[steps.masked_fill_(~same_class | same_group, len(labels)).argmin(dim=1, keepdim=True)]
        among_all.append(cosines.masked_fill_(same_group, -1).amax(dim=1))
        beside_one.append(cosines.masked_fill_(same_class & (groups != other), -1).amax(dim=1))
    return torch.cat(among_all), torch.cat(beside_one)
