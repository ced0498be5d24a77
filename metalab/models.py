"""LabNet and LabGNN together: `MetaLab`, and `PaperMetaLab` as published."""

from collections import deque
from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from datamodules.contract import membership
from datamodules.episodes import Episodes, Shape
from datamodules.errors import UserError, require_positive
from datamodules.hardware import at_a_time, full_precision
from metalab.generation import Generation
from metalab.labgnn import LabGNN
from metalab.labnet import COLOUR, LAST, LIGHT, LabNet
from metalab.losses import Terms, cross_entropy, edge_losses, equation_losses
from metalab.network import Network
from metalab.paper_gnn import PaperLabGNN

_HALVES = {"both": (LIGHT, COLOUR), "light": (LIGHT, LIGHT), "colour": (COLOUR, COLOUR)}
_PAPER_LOSSES = {"edges": edge_losses, "equations": equation_losses}
_PAPER_MAX_NODES = 400


class GraphNetwork(Network):
    graph: nn.Module

    def generations(self, support: Tensor, support_labels: Tensor, query: Tensor) -> Iterator[Generation]:
        members = membership(support_labels)
        self.check(members.shape[2], support.shape[1], query.shape[1])
        yield from self.graph(support, members, query)

    def classify(self, support: Tensor, support_labels: Tensor, query: Tensor) -> Tensor:
        # Only the latest generation's edges stay in memory.
        return deque(self.generations(support, support_labels, query), maxlen=1)[0].logits

    def features(self, embeddings: Tensor) -> Tensor:
        return F.normalize(embeddings[..., LAST, :, :], dim=-1).flatten(-2)


class MetaLab(GraphNetwork):
    def __init__(
        self,
        hidden: int = 96,
        embedding: int = 128,
        generations: int = 5,
        mirror: bool = True,
        colour_space: str = "lab",
        groups: int = 2,
        graphs: str = "both",
    ) -> None:
        """`mirror` averages each image's embedding with its mirror image's. The last three are for ablations."""
        super().__init__()
        require_positive(**{"model.generations": generations})
        if graphs not in _HALVES:
            raise UserError(f"model.graphs must be one of {', '.join(_HALVES)}, not {graphs!r}.")
        self.embedding, self.mirror, self.halves = embedding, mirror, _HALVES[graphs]
        self.encoder = LabNet.pooled(hidden, embedding, colour_space, groups)
        self.graph = LabGNN(embedding, generations)

    def embed(self, images: Tensor) -> Tensor:
        embeddings = self.encoder(images)
        if self.mirror and not self.training:
            embeddings = embeddings + self.encoder(images.flip(-1))
        return F.normalize(torch.stack([embeddings[:, :, half] for half in self.halves], dim=2), dim=-1)

    def learn(self, episodes: Episodes[Tensor]) -> tuple[Terms, list[Tensor]]:
        with full_precision(episodes.query):  # the graph's arithmetic is small, and its logits are sensitive
            generations = list(self.generations(*episodes[:3]))
            # Eq. 13 keeps each graph useful alone; the prediction is what counts, so it weighs most.
            terms = {name: 0.05 * term for name, term in equation_losses(generations, episodes.query_labels).items()}
            terms["prediction"] = cross_entropy(generations[-1].logits, episodes.query_labels)
        return terms, [generation.logits for generation in generations]


class PaperMetaLab(GraphNetwork):
    def __init__(
        self,
        way: int,
        shot: int,
        query: int,
        image_size: int,
        hidden: int = 96,
        embedding: int = 128,
        generations: int = 12,
        loss: str = "edges",
    ) -> None:
        super().__init__()
        require_positive(**{"model.generations": generations})
        if loss not in _PAPER_LOSSES:
            raise UserError(f"model.loss must be {' or '.join(_PAPER_LOSSES)}, not {loss!r}.")
        self.shape, self.losses = Shape(way, shot, query), _PAPER_LOSSES[loss]
        if self.shape.images > _PAPER_MAX_NODES:
            raise UserError(
                f"model=metalab_paper takes episodes of up to {_PAPER_MAX_NODES} images, not {self.shape.images}. "
                "Use model=metalab."
            )
        self.per_episode = self.shape.images**2 * embedding
        self.encoder = LabNet.published(hidden, embedding, image_size)
        self.graph = PaperLabGNN(embedding, generations, self.shape.images)

    def classify(self, support: Tensor, support_labels: Tensor, query: Tensor) -> Tensor:
        # A layer on every pair of nodes needs far more memory an episode than the evaluator allows for.
        parts = (each.split(at_a_time(query.device, self.per_episode)) for each in (support, support_labels, query))
        return torch.cat([GraphNetwork.classify(self, *part) for part in zip(*parts, strict=True)])

    def learn(self, episodes: Episodes[Tensor]) -> tuple[Terms, list[Tensor]]:
        generations = list(self.generations(*episodes[:3]))
        return self.losses(generations, episodes.query_labels), [generation.logits for generation in generations]
