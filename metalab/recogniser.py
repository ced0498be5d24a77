"""A trained checkpoint as a function of images."""

from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from datamodules.system.errors import UserError
from datamodules.system.hardware import Hardware, images_per_chunk
from metalab.checkpoint import Checkpoint


def load(run: str | Path, device: str = "auto") -> "Recogniser":
    """The classifier in a run folder or a .ckpt file, to call as `model(support, support_labels, query)`.

    `device` is "auto", "cpu", "gpu" or, for example, "cuda:1".
    """
    return Recogniser(run, device)


class Recogniser:
    def __init__(self, run: str | Path, device: str = "auto") -> None:
        checkpoint = Checkpoint.read(run)
        self.device = Hardware.choose(str(device)).device
        self.network = checkpoint.network().to(self.device)
        self.image_size = checkpoint.image_size

    @torch.no_grad()
    def __call__(self, support: Tensor, support_labels: Tensor, query: Tensor) -> Tensor:
        """uint8 RGB [S, 3, H, W], integers [S] and uint8 RGB [Q, 3, H, W] to logits [Q, ways].

        With a leading dimension of episodes on all three, it is a classifier under the contract.
        """
        support, support_labels, query = map(torch.as_tensor, (support, support_labels, query))
        if (
            support_labels.ndim not in (1, 2)
            or support.shape[:-3] != support_labels.shape
            or query.ndim != support.ndim
        ):
            raise UserError(
                "Expected support [S, 3, H, W], labels [S] and query [Q, 3, H, W]; got "
                f"{list(support.shape)}, {list(support_labels.shape)} and {list(query.shape)}."
            )
        if support_labels.ndim == 1:
            return self(support[None], support_labels[None], query[None])[0]
        logits = self.network.classify(self.embed(support), support_labels.to(self.device), self.embed(query))
        return logits.to(query.device)

    @torch.no_grad()
    def embed(self, images: Tensor) -> Tensor:
        """uint8 RGB [..., 3, H, W], centre-cropped and resized to the size that the network was trained at."""
        if images.dtype != torch.uint8 or images.shape[-3] != 3 or not images.numel():
            raise UserError(
                f"Images must be uint8 RGB [N, 3, H, W] with N > 0, not {images.dtype} {list(images.shape)}."
            )
        parts = images.flatten(0, -4).split(images_per_chunk(self.device, self.image_size or images.shape[-1]))
        embeddings = torch.cat([self.network.embed(self._resized(part).to(self.device)) for part in parts])
        return embeddings.unflatten(0, images.shape[:-3])

    def __repr__(self) -> str:
        return f"Recogniser({self.network}, on {self.device})"

    def _resized(self, images: Tensor) -> Tensor:
        height, width = images.shape[-2:]
        if not self.image_size or height == width == self.image_size:
            return images
        side = min(height, width)
        square = images.narrow(-2, (height - side) // 2, side).narrow(-1, (width - side) // 2, side)
        return F.interpolate(square / 255, self.image_size, mode="bicubic", antialias=True).clamp(0, 1)
