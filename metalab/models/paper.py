"""MetaLab as published."""

import torch
from torch import Tensor

from datamodules.episodes import Shape
from datamodules.system.errors import UserError, require_positive
from datamodules.system.hardware import chunk_size
from metalab.models.graph_network import GraphNetwork
from metalab.models.labnet import LabNet
from metalab.models.losses import Terms, edge_losses, equation_losses
from metalab.models.paper_gnn import PaperLabGNN

_LOSSES = {"edges": edge_losses, "equations": equation_losses}
_MAX_NODES = 400


class PaperMetaLab(GraphNetwork):
    """Its layers are sized for one episode shape and one image size, and its graph can see a query's position.

    Args:
        way, shot, query: The episodes that it takes; `query` is for each class.
        image_size: The side of the images, in pixels.
        hidden: The paper's H, the width of LabNet's first block.
        embedding: The size of a light or a colour embedding.
        generations: Rounds of message passing.
        loss: "edges", as in the authors' code, or "equations", for Eq. 11 to 13.
    """

    name = "metalab_paper"
    shape: Shape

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
        sizes = {"image_size": image_size, "hidden": hidden, "embedding": embedding, "generations": generations}
        super().__init__(way=way, shot=shot, query=query, **sizes, loss=loss)
        require_positive(**{f"model.{key}": size for key, size in sizes.items()})
        if loss not in _LOSSES:
            raise UserError(f"model.loss must be {' or '.join(_LOSSES)}, not {loss!r}.")
        self.shape, self.losses = Shape(way, shot, query), _LOSSES[loss]
        if self.shape.images > _MAX_NODES:
            raise UserError(
                f"model=metalab_paper takes episodes of up to {_MAX_NODES} images, not {self.shape.images}. "
                "Use model=metalab."
            )
        self.per_episode = self.shape.images**2 * embedding
        self.encoder = LabNet.published(hidden, embedding, image_size)
        self.graph = PaperLabGNN(embedding, generations, self.shape.images)

    def logits(self, support: Tensor, one_hot: Tensor, query: Tensor) -> Tensor:
        # A layer on every pair of nodes needs far more memory an episode than the evaluator allows for.
        parts = (each.split(chunk_size(query.device, self.per_episode)) for each in (support, one_hot, query))
        return torch.cat([GraphNetwork.logits(self, *part) for part in zip(*parts, strict=True)])

    def compute_loss(
        self, support: Tensor, one_hot: Tensor, query: Tensor, query_labels: Tensor
    ) -> tuple[Terms, list[Tensor]]:
        generations = list(self.generations(support, one_hot, query))
        return self.losses(generations, query_labels), [generation.logits for generation in generations]

    def check(self, way: int, supports: int, queries: int) -> None:
        own = self.shape
        if (way, supports, queries) != (own.way, own.way * own.shot, own.way * own.query):
            raise UserError(
                f"model=metalab_paper takes only the episodes it was trained for (episode.way={own.way} "
                f"episode.shot={own.shot} episode.query={own.query}), not {way} ways with {supports} supports and "
                f"{queries} queries. Train it for those, or use model=metalab, which takes any."
            )
