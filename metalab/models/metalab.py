"""MetaLab: LabNet under LabGNN."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from datamodules.augment import LARGE_IMAGE
from datamodules.system.errors import UserError, require_positive
from datamodules.system.hardware import full_precision, images_per_chunk
from metalab.models.caution import cautious_losses
from metalab.models.graph_network import GraphNetwork
from metalab.models.labgnn import LabGNN
from metalab.models.labnet import COLOUR, LIGHT, LabNet
from metalab.models.losses import Terms
from metalab.models.pretrained import PretrainedEncoder
from metalab.models.resnet12 import resnet12
from metalab.models.views import VIEWS, View

OWN_BACKBONES = ("labnet", "resnet12")  # which are trained from scratch
_HALVES = {"both": (LIGHT, COLOUR), "light": (LIGHT, LIGHT), "colour": (COLOUR, COLOUR)}
_FIRST_MAP = (
    32  # pixels: from this side, four blocks see most of the picture. The first convolution strides down to it.
)


class MetaLab(GraphNetwork):
    """For episodes of any way, shot and query count. Call it as `network(support, support_labels, query)`.

    Args:
        hidden: The paper's H, the width of LabNet's first block.
        embedding: The size of a light or a colour embedding.
        generations: Rounds of message passing in LabGNN.
        backbone: "labnet" or "resnet12". A run on a pretrained backbone has that backbone's description here.
        encoder: A module of your own in place of the backbone, from RGB [N, 3, H, W] between 0 and 1 to features
            [N, D], or to [N, 2 tiers, 2 halves, D]. It sees images at their own size, unless `resolution` is given.
        image_size: The side of the images that it will be trained on, in pixels.
        resolution: The side to which images are resized for the encoder. For LabNet, None means `image_size` up
            to 64, and three quarters of a larger one.
        views: How many views of an image, from 1 to 6, are embedded and averaged, except in training.
            None means 4, or 2 for images under 64 pixels, or 1 for a pretrained backbone.
        mirror: Whether some of those views are mirrored.
        labnet: 2, or 1 for the widths and activation of the paper, with no stride.
        dropout: The rate on each tier's pooled features.
        node_hidden: The width of the node interacters' hidden layer. With 0 there are none.
        colour_space, groups, graphs: For ablations: "lab" or "rgb"; 2 or 1; "both", "light" or "colour".
    """

    name = "metalab"
    graph: LabGNN

    def __init__(
        self,
        hidden: int = 64,
        embedding: int = 128,
        generations: int = 3,
        *,
        backbone: str | dict[str, Any] = "labnet",
        encoder: nn.Module | None = None,
        image_size: int = 84,
        resolution: int | None = None,
        views: int | None = None,
        mirror: bool = True,
        labnet: int = 2,
        dropout: float = 0.3,
        node_hidden: int = 0,
        colour_space: str = "lab",
        groups: int = 2,
        graphs: str = "both",
    ) -> None:
        self.pretrained = isinstance(backbone, dict)
        if not self.pretrained and backbone not in OWN_BACKBONES:
            raise UserError(f"MetaLab's backbone must be {' or '.join(OWN_BACKBONES)}, not {backbone!r}.")
        if resolution is None and encoder is None and backbone == "labnet":
            resolution = min(image_size, max(LARGE_IMAGE, 3 * image_size // 4))
        if views is None:  # small images have no detail to spare for a closer look
            views = 1 if self.pretrained else 4 if image_size >= LARGE_IMAGE else 2
        super().__init__(
            hidden=hidden,
            embedding=embedding,
            generations=generations,
            backbone=backbone,
            encoder=None if encoder is None else type(encoder).__name__,
            image_size=image_size,
            resolution=resolution,
            views=views,
            mirror=mirror,
            labnet=labnet,
            dropout=dropout,
            node_hidden=node_hidden,
            colour_space=colour_space,
            groups=groups,
            graphs=graphs,
        )
        require_positive(**{"model.generations": generations})
        if graphs not in _HALVES:
            raise UserError(f"model.graphs must be one of {', '.join(_HALVES)}, not {graphs!r}.")
        if views not in range(1, len(VIEWS) + 1):
            raise UserError(f"model.views must be from 1 to {len(VIEWS)}, not {views}.")
        if resolution is not None and not (isinstance(resolution, int) and resolution >= 8):
            raise UserError(f"model.resolution must be a whole number of pixels, 8 or more, not {resolution!r}.")
        self.resolution, self.halves = resolution, _HALVES[graphs]
        self.views = list(dict.fromkeys(view._replace(mirrored=view.mirrored and mirror) for view in VIEWS[:views]))
        if encoder is not None:
            self.encoder = encoder
        elif isinstance(backbone, dict):
            self.encoder = PretrainedEncoder(backbone)
        elif backbone == "resnet12":
            self.encoder = resnet12(hidden, embedding, colour_space, groups, dropout)
        else:
            stride = max(1, round(resolution / _FIRST_MAP)) if resolution and labnet > 1 else 1
            self.encoder = LabNet.pooled(hidden, embedding, colour_space, groups, stride, labnet, dropout)
        if node_hidden and self.pretrained:
            raise UserError("model.node_hidden is for the backbones that are trained from scratch. Leave it out.")
        self.graph = LabGNN(embedding, generations, node_hidden)

    def encode(self, images: Tensor, view: View = VIEWS[0]) -> Tensor:
        """The encoder's output [N, tier, half, D] for one view."""
        output = self.encoder(view.of(images, self.resolution or images.shape[-1]))
        if output.ndim == 2:  # with no light and colour to keep apart, each graph takes half of the features
            return F.pad(output, (0, output.shape[1] % 2)).unflatten(1, (1, 2, -1)).expand(-1, 2, -1, -1)
        if output.shape[1:-1] != (2, 2):
            raise UserError(
                f"The encoder must give [N, D] or [N, 2, 2, D], and gives {list(output.shape)}. Pool its maps."
            )
        return output

    def embed(self, images: Tensor) -> Tensor:
        views = self.views[:1] if self.training else self.views
        embeddings = torch.stack([self.encode(images, view) for view in views]).sum(dim=0).float()
        return F.normalize(torch.stack([embeddings[:, :, half] for half in self.halves], dim=2), dim=-1)

    @torch.no_grad()
    def centre_on(self, images: Tensor) -> None:
        """Moves the origin of a LabNet's or a ResNet-12's embeddings to the mean of these training images.

        BatchNorm leaves it at the mean of cropped, patched or turned ones. From there all plain images lie to one
        side, which the graph would take for an unfamiliar subject.
        """
        if isinstance(self.encoder, LabNet):
            tiers: Any = self.encoder.tiers
            for tier in tiers:  # so that centring twice, as a resumed fit does, gives the same bits as once
                tier.set_origin(None)
            parts = images.split(images_per_chunk(images.device, images.shape[-1]))
            with self.evaluating():
                mean = torch.cat([self.encode(part, view) for part in parts for view in self.views]).mean(dim=0)
            for tier, origin in zip(tiers, mean, strict=True):
                tier.set_origin(origin)

    def compute_loss(
        self, support: Tensor, one_hot: Tensor, query: Tensor, query_labels: Tensor
    ) -> tuple[Terms, list[Tensor]]:
        with full_precision(query):  # the graph's arithmetic is small, and its logits are sensitive
            generations = list(self.generations(support, one_hot, query))
            return cautious_losses(generations, query_labels), [generation.logits for generation in generations]

    def pace(self, parameter: str) -> float:
        # Single numbers, and layers that see only a few, are far less prone to overfit than the wide layers.
        if parameter.startswith(("graph.tuner", "graph.referee")):
            return 1 / 3
        return parameter.startswith("graph.") and ("interacter" not in parameter or "similarity" in parameter)
