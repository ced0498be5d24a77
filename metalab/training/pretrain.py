"""Pre-training of the encoder on all training classes."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from datamodules.batches import ImageBatches
from datamodules.contract import one_hot_labels
from datamodules.episodic import EpisodicDataModule
from datamodules.system.errors import UserError
from metalab.models.losses import Terms
from metalab.models.metalab import MetaLab
from metalab.training.module import NetworkModule
from metalab.training.muon import Muon

_JOINT_WEIGHT = 2  # of the loss on both halves, against that on each alone
_LARGEST_PATCH = 0.5  # of an image's area
_HALF_SCALE = 1.5  # makes up for the smaller logits of one half


class PretrainModule(NetworkModule):
    """Trains MetaLab's encoder under a linear classifier on each tier: of both halves together, and of each alone.

    It takes an `EpisodicDataModule` or, given `classes`, any batches of (images, class numbers).

    Args:
        network: A `MetaLab`, whose graph is left as it is.
        batch_size: Images a step, from an `EpisodicDataModule`.
        classes: How many training classes there are. None counts those of the `EpisodicDataModule`.
        rotations: Make each quarter turn of a class a class of its own.
        cutmix: The share of the images that get a patch of another, and as much of its label (Yun et al., 2019).
        label_smoothing: As in `torch.nn.functional.cross_entropy`.
        filter_lr, filter_weight_decay: For Muon, which trains every convolution but the first.
        lr, weight_decay: For SGD, which trains the rest.
    """

    stage = "pretrain"
    network: MetaLab

    def __init__(
        self,
        network: MetaLab | Mapping[str, Any],
        batch_size: int = 128,
        classes: int | None = None,
        rotations: bool = False,
        label_smoothing: float = 0.0,
        filter_lr: float = 0.02,
        filter_weight_decay: float = 0.15,
        lr: float = 0.08,
        weight_decay: float = 5e-4,
        cutmix: float = 0.5,
    ) -> None:
        super().__init__(
            network,
            batch_size=batch_size,
            classes=classes,
            rotations=rotations,
            label_smoothing=label_smoothing,
            filter_lr=filter_lr,
            filter_weight_decay=filter_weight_decay,
            lr=lr,
            weight_decay=weight_decay,
            cutmix=cutmix,
        )
        if not isinstance(self.network, MetaLab):
            raise UserError(f"PretrainModule takes a MetaLab. Train {self.network.name} with EpisodicModule.")
        self.turns = 4 if rotations else 1
        if classes:
            self.add_classifier(classes)

    def setup(self, stage: str) -> None:
        if stage == "fit":
            self.network.requires_grad_(True).graph.requires_grad_(False)
        if stage == "fit" and not self.hparams["classes"]:
            if not isinstance(data := self.trainer.datamodule, EpisodicDataModule):  # type: ignore[attr-defined]
                raise UserError("Fit a PretrainModule to an EpisodicDataModule, or give it classes=NUMBER.")
            self.add_classifier(len(data.stores["train"].counts))

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if "classifier" in checkpoint["state_dict"] and not self.hparams["classes"]:
            self.add_classifier(checkpoint["hyper_parameters"]["classes"])

    def on_validation_start(self) -> None:
        if self.trainer.state.fn == "fit":
            self._centre()

    def on_train_end(self) -> None:
        if not self.trainer.enable_validation:
            self._centre()

    def _centre(self) -> None:
        if isinstance(data := self.trainer.datamodule, EpisodicDataModule):  # type: ignore[attr-defined]
            self.network.centre_on(data.stores["train"].sample())

    def training_batches(self, data: EpisodicDataModule) -> ImageBatches:
        augment = replace(data.augment, size=self.network.resolution)
        return ImageBatches(data.stores["train"], self.hparams["batch_size"], augment, data.seed)

    def make_optimizer(self) -> torch.optim.Optimizer:
        # The first block's filters have too few inputs to be orthogonal to one another.
        layers = [layer for layer in self.network.encoder.modules() if isinstance(layer, nn.Conv2d)][1:]
        filters, hparams = [layer.weight for layer in layers], self.hparams
        rest = [each for each in self.parameters() if each.requires_grad and not any(each is bank for bank in filters)]
        groups = [
            {
                "params": filters,
                "lr": hparams["filter_lr"],
                "weight_decay": hparams["filter_weight_decay"],
                "banks": min((layer.groups for layer in layers), default=1),
            },
            {"params": rest, "lr": hparams["lr"], "weight_decay": hparams["weight_decay"]},
        ]
        dtype = torch.bfloat16 if self.trainer.precision == "bf16-mixed" else torch.float32
        return Muon([group for group in groups if group["params"]], dtype)

    def training_step(self, batch: tuple[Tensor, Tensor], batch_idx: int = 0) -> Tensor:
        terms, accuracy = self.compute_loss(*batch)
        return self.log_training(terms, {"classes": accuracy})

    def compute_loss(self, images: Tensor, labels: Tensor) -> tuple[Terms, Tensor]:
        """The loss terms, and the share of the images that the last tier gets right."""
        if self.turns > 1:
            images = torch.cat([part.rot90(turn, (2, 3)) for turn, part in enumerate(images.tensor_split(4))])
            labels = torch.cat([4 * part + turn for turn, part in enumerate(labels.tensor_split(4))])
        targets = one_hot_labels(labels, self.classifier.shape[-1])
        if self.hparams["cutmix"]:
            images, targets = _cutmixed(images, targets, self.hparams["cutmix"])
        embeddings = self.network.encode(images)
        light, colour = torch.einsum("nthd,thdc->hnct", embeddings, self.classifier).float()

        def loss(logits: Tensor) -> Tensor:
            by_tier = targets[..., None].expand_as(logits)
            return F.cross_entropy(logits, by_tier, label_smoothing=self.hparams["label_smoothing"])

        # Left to the joint loss, each half leans on the other, and neither graph gets good nodes.
        terms = {
            "both": _JOINT_WEIGHT * loss(light + colour),
            "light": loss(_HALF_SCALE * light),
            "colour": loss(_HALF_SCALE * colour),
        }
        return terms, ((light + colour)[..., -1].argmax(dim=1) == labels).float().mean()

    def add_classifier(self, classes: int) -> None:
        self.hparams["classes"], size = classes, self.network.description["image_size"]
        with self.network.evaluating(), torch.no_grad():
            embedding = self.network.encode(
                torch.zeros(1, 3, size, size, device=self.network.graph.self_edge.device)
            ).shape[-1]
        bound = (2 * embedding) ** -0.5
        self.classifier = nn.Parameter(torch.empty(2, 2, embedding, classes * self.turns).uniform_(-bound, bound))


def _cutmixed(images: Tensor, targets: Tensor, share: float) -> tuple[Tensor, Tensor]:
    """A share of the square images, each with a square of the image before it."""
    chance, area, *centre = torch.rand(4, len(images), 1, device=images.device)
    area = _LARGEST_PATCH * area * (chance < share)
    side, places = area.sqrt(), torch.linspace(-1, 1, images.shape[-1], device=images.device)
    rows, columns = ((places - (2 * each - 1) * (1 - side)).abs() < side for each in centre)
    patch = rows[:, None, :, None] & columns[:, None, None]
    return torch.where(patch, images.roll(1, 0), images), targets.lerp(targets.roll(1, 0), area)
