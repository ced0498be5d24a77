"""What training, checkpoints and evaluation need of a model."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from datamodules.contract import one_hot_labels
from datamodules.episodes import Shape
from datamodules.system.hardware import full_precision
from metalab.models.losses import Terms


class Network(nn.Module):
    """An encoder, which sees each image alone, and a classifier of its embeddings."""

    name: ClassVar[str]  # of its file in configs/model
    is_transductive: ClassVar[bool]  # whether a query's answer may depend on the other queries
    encoder: nn.Module
    pretrained = False  # its encoder was trained elsewhere, on data that may hold any test class
    shape: Shape | None = None  # the only episodes that it takes, if it is tied to some

    def __init__(self, **options: Any) -> None:
        super().__init__()
        self.description = {"name": self.name, **options}  # plain values, from which `create_model` builds it again

    def forward(self, support: Tensor, support_labels: Tensor, query: Tensor) -> Tensor:
        """Images [E, S, 3, H, W], integers [E, S] and images [E, Q, 3, H, W] to logits [E, Q, ways].

        The images are RGB, uint8 or from 0 to 1. For a single episode, E may be left out of all three.
        """
        if support_labels.ndim == 1:
            return self(support[None], support_labels[None], query[None])[0]
        support, query = self.embed_episodes(support, query)
        return self.classify(support, support_labels, query)

    def embed(self, images: Tensor) -> Tensor:
        """RGB [N, 3, H, W], uint8 or from 0 to 1, to [N, ...]."""
        return self.encoder(images)

    def embed_episodes(self, support: Tensor, query: Tensor) -> tuple[Tensor, Tensor]:
        """Both in one call of the encoder."""
        images = torch.cat([support, query], dim=1)
        embeddings = self.embed(images.flatten(0, 1)).unflatten(0, images.shape[:2])
        return embeddings[:, : support.shape[1]], embeddings[:, support.shape[1] :]

    def classify(self, support: Tensor, support_labels: Tensor, query: Tensor) -> Tensor:
        """The contract of `datamodules.contract`, on embeddings."""
        with full_precision(query):
            return self.logits(support, one_hot_labels(support_labels), query)

    def logits(self, support: Tensor, one_hot: Tensor, query: Tensor) -> Tensor:
        """As `classify`, with the supports' labels as [E, S, ways]."""
        raise NotImplementedError

    def compute_loss(
        self, support: Tensor, one_hot: Tensor, query: Tensor, query_labels: Tensor
    ) -> tuple[Terms, list[Tensor]]:
        """For episodes of embeddings: the loss terms, and the logits after each of the classifier's steps."""
        raise NotImplementedError

    def features(self, embeddings: Tensor) -> Tensor:
        """[..., D]: the embeddings as plain vectors, for other classifiers."""
        raise NotImplementedError

    def pace(self, parameter: str) -> float:
        """The share of `scalar_lr` at which the parameter of this name learns; with 0 it learns at `lr`."""
        return 0

    def check(self, way: int, supports: int, queries: int) -> None:
        """Raises a `UserError` if it cannot take such episodes."""

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        training = self.training
        self.eval()
        try:
            yield
        finally:
            self.train(training)

    def __repr__(self) -> str:
        shown = (f"{key}={self.description[key]}" for key in ("hidden", "embedding") if key in self.description)
        weights = sum(each.numel() for each in self.parameters())
        return f"{type(self).__name__}({', '.join(shown)}; {weights:,} weights)"
