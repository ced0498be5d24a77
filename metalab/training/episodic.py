"""Training on episodes."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from datamodules.batches import EpisodeBatch, Fetch
from datamodules.contract import one_hot_labels
from datamodules.embedded import EmbeddedEpisodes
from datamodules.episodes import STRANGER, Episodes
from datamodules.episodic import EpisodicDataModule
from datamodules.store import Store
from fsl_baselines.evaluation.evaluator import embed_once
from metalab.audit import in_class_order
from metalab.models.losses import Terms
from metalab.models.network import Network
from metalab.training.module import NetworkModule
from metalab.training.schedules import halving

_MOST_EMBEDDED_WHOLE = 20_000  # images. A validation meets nearly all of so few, and the next run finds them cached.


class EpisodicModule(NetworkModule):
    """Trains a network on batches of `(support, support_labels, query, query_labels)`, with Adam.

    Args:
        network: A `MetaLab`, or any other `Network`.
        frozen: Leave the encoder as it is, and train the rest on cached embeddings. For a pre-trained encoder.
        lr, weight_decay: As in `torch.optim.Adam`.
        scalar_lr: The rate for LabGNN's single numbers and small layers. None means `lr`.
        halve_every: Halve the rate after so many steps. With None it falls linearly to the Trainer's last step.
        class_order: Sort the training queries by label, which leaks it. Only for reproducing that leak.
    """

    stage = "episodic"

    def __init__(
        self,
        network: Network | Mapping[str, Any],
        frozen: bool = False,
        lr: float = 6e-4,
        weight_decay: float = 0.0,
        scalar_lr: float | None = 0.02,
        halve_every: int | None = None,
        class_order: bool = False,
    ) -> None:
        super().__init__(
            network,
            frozen=frozen,
            lr=lr,
            weight_decay=weight_decay,
            scalar_lr=scalar_lr,
            halve_every=halve_every,
            class_order=class_order,
        )

    def setup(self, stage: str) -> None:
        if stage == "fit":
            self.network.requires_grad_(True).encoder.requires_grad_(not self.hparams["frozen"])

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["state_dict"].pop("classifier", None)  # pre-training's

    def training_batches(self, data: EpisodicDataModule) -> Callable[[int], EpisodeBatch]:
        if not self.hparams["frozen"]:
            return data.training_episodes
        return EmbeddedEpisodes(data, self._frozen_embed, self.network.pretrained)

    def embeddings_of(self, store: Store) -> Tensor | Fetch:
        if self.hparams["frozen"] and len(store) <= _MOST_EMBEDDED_WHOLE:
            return embed_once(self.network.embed, store)
        return super().embeddings_of(store)

    def make_optimizer(self) -> torch.optim.Optimizer:
        groups: dict[float, list[tuple[str, Tensor]]] = {}
        for name, parameter in self.network.named_parameters():
            if parameter.requires_grad:
                pace = self.network.pace(name)
                lr = pace * self.hparams["scalar_lr"] if pace and self.hparams["scalar_lr"] else self.hparams["lr"]
                groups.setdefault(lr, []).append((name, parameter))
        clipped = self._trainer is not None and self.trainer.gradient_clip_val
        kernel: dict[str, Any] = {"foreach" if clipped else "fused": True}  # Lightning cannot clip a fused one
        rated = [{"params": parameters, "lr": lr} for lr, parameters in groups.items()]
        return torch.optim.Adam(rated, weight_decay=self.hparams["weight_decay"], **kernel)

    def lr_share(self, step: int, steps: float) -> float:
        interval = self.hparams["halve_every"]
        return halving(step, interval) if interval else super().lr_share(step, steps)

    def training_step(self, batch: Any, batch_idx: int = 0) -> Tensor:
        episodes = in_class_order(Episodes(*batch)) if self.hparams["class_order"] else batch
        support, support_labels, query, query_labels = episodes
        ways, embedded = (batch.ways, batch.embedded) if isinstance(batch, EpisodeBatch) else (None, False)
        if self.hparams["frozen"] and not embedded:
            with self.network.evaluating():
                (support, query), embedded = self.network.embed_episodes(support, query), True
        terms, shares = self.compute_loss(support, one_hot_labels(support_labels, ways), query, query_labels, embedded)
        return self.log_training(terms, {f"generation_{at:02d}": share for at, share in enumerate(shares, start=1)})

    def compute_loss(
        self, support: Tensor, one_hot: Tensor, query: Tensor, query_labels: Tensor, embedded: bool = False
    ) -> tuple[Terms, Tensor]:
        """The loss terms, and the share of the queries that each generation gets right."""
        if not embedded:
            support, query = self.network.embed_episodes(support, query)
        terms, logits = self.network.compute_loss(support, one_hot, query, query_labels)
        right = torch.stack(logits).argmax(dim=-1) == query_labels
        return terms, right.sum(dim=(1, 2)) / (query_labels != STRANGER).sum()

    def _frozen_embed(self, images: Tensor) -> Tensor:
        with self.network.evaluating():
            return self.network.embed(images)
