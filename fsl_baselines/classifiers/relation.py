"""A relation network (Sung et al., 2018): a perceptron that has learned whether a query matches a prototype."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from datamodules.contract import class_means
from datamodules.episodes import generator
from datamodules.system.errors import UserError, require_positive
from datamodules.system.hardware import chunk_size, to_device
from fsl_baselines.classifiers.baseline import Baseline

_PAIRS = 128  # of each kind, in a step


class Relation(Baseline):
    def __init__(self, hidden: int = 64, steps: int = 300, centre: bool = False, normalise: bool = False) -> None:
        super().__init__(centre, normalise)
        require_positive(**{"model.hidden": hidden, "model.steps": steps})
        self.hidden, self.steps = hidden, steps
        self.network: nn.Module | None = None

    def fit(self, features: Tensor, labels: Tensor, seed: int = 0) -> "Relation":
        """Train on pairs of a vector [N, D] and the mean of a few others, from its own class or from another."""
        classes, sizes = (each.numpy() for each in labels.cpu().unique(return_inverse=True, return_counts=True)[1:])
        if len(sizes) < 2 or sizes.max() < 2:
            raise UserError("A relation network needs two classes to train on, one of them with two or more images.")
        features = self.prepared(features, features)[to_device(classes.argsort(kind="stable"), features.device)]
        self.scale = 1 / features.var(dim=0).mean().sqrt().item()
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            network = nn.Sequential(nn.Linear(features.shape[1], self.hidden), nn.ReLU(), nn.Linear(self.hidden, 1))
        self.network = network.to(features.device)
        optimizer = torch.optim.AdamW(network.parameters(), 2e-3, weight_decay=0.01, fused=True)
        rng = generator(seed, "relation")
        with torch.enable_grad():
            for step in range(self.steps):
                optimizer.param_groups[0]["lr"] = 2e-3 * (1 - step / self.steps)
                own, others = (to_device(each, features.device) for each in _pairs(rng, sizes))
                prototypes = F.embedding_bag(others.flatten(0, 1), features, mode="mean").unflatten(0, (2, -1))
                same, different = self._score(features[own], prototypes)
                optimizer.zero_grad()
                (F.softplus(-same) + F.softplus(different)).mean().backward()
                optimizer.step()
        network.requires_grad_(False)
        return self

    def logits(self, support: Tensor, one_hot: Tensor, query: Tensor) -> Tensor:
        prototypes = class_means(support, one_hot)[:, None]
        parts = query.split(chunk_size(query.device, prototypes.numel()), dim=1)
        return torch.cat([self._score(part[:, :, None], prototypes) for part in parts], dim=1)

    def _score(self, query: Tensor, prototypes: Tensor) -> Tensor:
        if self.network is None:
            raise UserError("An untrained relation network cannot predict. Call fit(features, labels) first.")
        # It sees only how the two differ, which carries over to classes that it was not trained on.
        scores: Tensor = self.network((query - prototypes).abs_().mul_(self.scale).sub_(0.8))
        return scores.squeeze(-1)


def _pairs(rng: np.random.Generator, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Vectors [P], and for each the members [2, P, shots] of a prototype of its class and of one of another."""
    starts, shots = sizes.cumsum() - sizes, rng.choice([1, 3, 8])
    own = rng.choice(np.flatnonzero(sizes > 1), _PAIRS)[:, None]
    other = (own + rng.integers(1, len(sizes), own.shape)) % len(sizes)
    place = rng.integers(sizes[own])
    same = starts[own] + (place + rng.integers(1, sizes[own], (_PAIRS, shots))) % sizes[own]  # never the vector itself
    different = starts[other] + rng.integers(sizes[other], size=(_PAIRS, shots))
    return (starts[own] + place).ravel(), np.stack([same, different])
