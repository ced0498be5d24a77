"""MAML (Finn et al., 2017) on learn2learn's wrapper, under the same contract as every other classifier."""

import contextlib
import io
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from datamodules.augment import unit_range
from datamodules.system.errors import UserError, require_positive
from datamodules.system.hardware import full_precision
from metalab.models.losses import Terms, cross_entropy
from metalab.models.network import Network


def _wrapper() -> Any:
    try:
        with contextlib.redirect_stderr(io.StringIO()):  # gym prints a notice about itself on import
            from learn2learn.algorithms import MAML
    except ImportError as error:
        raise UserError(
            "model=maml needs learn2learn, which pip cannot install as a dependency. With a C compiler, run:\n"
            "  pip install gym requests scipy tqdm\n"
            "  pip install --no-deps learn2learn==0.2.0 --config-settings=--build-option=build_ext"
        ) from error
    return MAML


class Learner(nn.Module):
    """Four convolution blocks. GroupNorm, unlike the usual BatchNorm, shares no statistics between queries."""

    def __init__(self, hidden: int) -> None:
        super().__init__()
        self.blocks = nn.Sequential()
        for inputs, outputs in pairwise([3, *[hidden] * 4]):
            self.blocks.extend(
                [
                    nn.Conv2d(inputs, outputs, 3, padding=1),
                    nn.GroupNorm(1, outputs),
                    nn.ReLU(),
                    nn.MaxPool2d(2, ceil_mode=True),
                ]
            )
        self.blocks.extend([nn.AdaptiveAvgPool2d(1), nn.Flatten()])
        # One row that every class starts from (Ye and Chao, 2022): no label is special, and any way will do.
        self.head = nn.Parameter(torch.zeros(1, hidden))

    def forward(self, images: Tensor, supports: int) -> Tensor:
        """The first `supports` images give the centre, without which all features look alike to the head."""
        features = self.blocks(2 * unit_range(images) - 1)
        return F.linear(F.layer_norm(features - features[:supports].mean(dim=0), features.shape[1:]), self.head)


class Maml(Network):
    """It adapts the whole network to each episode, so its "embeddings" are the pixels."""

    name, is_transductive = "maml", False

    def __init__(
        self, hidden: int = 32, inner_steps: int = 5, inner_rate: float = 0.1, first_order: bool = False
    ) -> None:
        super().__init__(hidden=hidden, inner_steps=inner_steps, inner_rate=inner_rate, first_order=first_order)
        require_positive(**{"model.hidden": hidden, "model.inner_steps": inner_steps, "model.inner_rate": inner_rate})
        self.encoder, self.inner_steps = nn.Identity(), inner_steps
        self.maml = _wrapper()(Learner(hidden), lr=inner_rate, first_order=first_order)

    def logits(self, support: Tensor, one_hot: Tensor, query: Tensor) -> Tensor:
        ways, support_labels = one_hot.shape[2], one_hot.argmax(dim=2)
        adapted = self._adapted_traceably if torch.compiler.is_compiling() else self._adapted
        with full_precision(query):  # half precision loses the inner loop's small steps
            return torch.stack(
                [
                    adapted(known, labels, ways)(torch.cat([known, images]), len(known))[len(known) :]
                    for known, labels, images in zip(support, support_labels, query, strict=True)
                ]
            )

    def compute_loss(
        self, support: Tensor, one_hot: Tensor, query: Tensor, query_labels: Tensor
    ) -> tuple[Terms, list[Tensor]]:
        logits = self.logits(support, one_hot, query)
        return {"prediction": cross_entropy(logits, query_labels)}, [logits]

    def features(self, embeddings: Tensor) -> Tensor:
        features: Tensor = self.maml.module.blocks(2 * unit_range(embeddings.flatten(0, -4)) - 1)
        return features.unflatten(0, embeddings.shape[:-3])

    @torch.inference_mode(False)  # it takes gradients even while it is validated
    @torch.enable_grad()
    def _adapted(self, support: Tensor, labels: Tensor, ways: int) -> Any:
        support, labels = support.clone(), labels.clone()  # those made in inference mode cannot be part of a graph
        learner = self.maml.clone(first_order=None if self.training else True)
        learner.module._parameters["head"] = learner.module.head.repeat(ways, 1)  # a clone holds plain tensors there
        for _ in range(self.inner_steps):
            learner.adapt(F.cross_entropy(learner(support, len(support)), labels))
        return learner

    def _adapted_traceably(self, support: Tensor, labels: Tensor, ways: int) -> Any:
        """The same steps in torch.func, for torch.compile, which cannot follow how learn2learn clones a module."""
        learner, first_order = self.maml.module, self.description["first_order"]

        def loss(weights: dict[str, Tensor]) -> Tensor:
            return F.cross_entropy(torch.func.functional_call(learner, weights, (support, len(support))), labels)

        weights = dict(learner.named_parameters()) | {"head": learner.head.repeat(ways, 1)}
        for _ in range(self.inner_steps):
            gradients = torch.func.grad(loss)(
                {name: each.detach() if first_order else each for name, each in weights.items()}
            )
            weights = {name: each - self.description["inner_rate"] * gradients[name] for name, each in weights.items()}
        return lambda *arguments: torch.func.functional_call(learner, weights, arguments)
