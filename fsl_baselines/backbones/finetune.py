"""Fine-tuning a CNN on the known classes, with the report of the study's tables II and III and figure 1."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from lightning import LightningModule, Trainer
from lightning.pytorch.loggers import TensorBoardLogger
from torch import Tensor, nn

from datamodules.augment import FOR_SPECIMENS, unit_range
from datamodules.batches import ImageBatches, TrainingLoader
from datamodules.episodes import most_shots
from datamodules.pictures import Classes, by_class, digests, flatten, groups_of, labels_of
from datamodules.store import Store, pack_splits
from datamodules.system.errors import UserError, tell
from datamodules.system.hardware import Hardware, to_device
from datamodules.system.outputs import table, write_json
from datamodules.system.parallel import progress
from fsl_baselines.backbones.backbone import BACKBONE, Backbone
from fsl_baselines.evaluation.class_figures import ClassFigures
from fsl_baselines.evaluation.evaluator import embed_store
from fsl_baselines.study.protocol import StudyProtocol


class FineTuning(LightningModule):
    def __init__(self, module: nn.Module, features: int, validation: Store, lr: float, steps: int) -> None:
        super().__init__()
        self.module, self.head = module.train(), nn.Linear(features, len(validation.counts))
        self.validation, self.lr, self.steps = validation, lr, steps

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.module(images)[:, : self.head.in_features])

    def configure_optimizers(self) -> Any:
        # The new head has everything to learn; the pretrained layers should only shift.
        groups = [{"params": self.module.parameters()}, {"params": self.head.parameters()}]
        optimizer = torch.optim.AdamW(groups, weight_decay=0.01, fused=True)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, [self.lr, 5 * self.lr], self.steps + 2)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def on_train_start(self) -> None:
        self.bar = progress("Fine-tuning", total=self.steps, unit="step")

    def training_step(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        images, labels = batch
        self.bar.update()
        return self._logged("train", self(images), labels)

    def on_train_epoch_end(self) -> None:
        self._logged("validation", *self.scored(self.validation))

    def on_train_end(self) -> None:
        self.bar.close()

    def scored(self, store: Store) -> tuple[Tensor, Tensor]:
        """The logits of every image as it is, and its label."""
        self.eval()
        logits = embed_store(lambda images: self(unit_range(images)).float(), store)
        self.train()
        return logits, to_device(store.labels, logits.device)

    def _logged(self, split: str, logits: Tensor, labels: Tensor) -> Tensor:
        loss = F.cross_entropy(logits.float(), labels)
        self.log_dict(
            {f"{split}/loss": loss, f"{split}/accuracy": 100 * (logits.argmax(dim=1) == labels).float().mean()}
        )
        return loss


def finetune(
    backbone: Backbone,
    classes: Classes,
    folder: Path,
    hardware: Hardware,
    protocol: StudyProtocol,
    *,
    seed: int,
    epochs: int,
    batch_size: int,
    lr: float,
) -> Backbone:
    """Train on the known classes' training photos and write to `folder`. The held-out photos select nothing."""
    shots = most_shots(np.array([len(photos) for photos in classes.values()]), groups_of(classes))
    known = {
        name: photos
        for (name, photos), most in zip(classes.items(), shots, strict=True)
        if len(photos) >= protocol.known_from and most  # a single specimen leaves nothing to validate on
    }
    if len(known) < 2:
        raise UserError(
            f"Fine-tuning needs two classes of {protocol.known_from} or more photos, not all of one specimen, "
            f"and there are {len(known)}. Use a frozen backbone."
        )
    if (folder / BACKBONE.files[0]).exists():
        raise UserError(
            f"{folder} already holds a fine-tuned backbone. Use it with backbone={folder}, "
            "or choose another output_dir."
        )
    names, photos, labels = list(known), flatten(known), labels_of(known)
    whole = replace(protocol, most_training=len(photos))
    parts = whole.split(labels, backbone.has_seen(digests(photos)), seed, 0, groups_of(known))
    train, validation = (by_class((names[labels[index]], photos[index]) for index in part) for part in parts)
    if len(validation) < len(known):
        raise UserError(
            "This backbone has already been trained on all photos of some of these classes. Fine-tune another."
        )
    stores = pack_splits({"train": train, "val": validation}, backbone.image_size, "pad")

    epoch = max(1, len(stores["train"]) // batch_size)
    batches = ImageBatches(stores["train"].to(hardware.device), batch_size, FOR_SPECIMENS, seed)
    stores["val"].to(hardware.device)
    torch.manual_seed(seed)
    with torch.no_grad():
        features = backbone.module(torch.zeros(1, 3, backbone.image_size, backbone.image_size))[
            :, : backbone.width
        ].shape[1]
    job = FineTuning(backbone.module, features, stores["val"], lr, epochs * epoch)
    logger = TensorBoardLogger(folder, name="tensorboard", version="", default_hp_metric=False)
    Trainer(
        **hardware.for_trainer(),
        max_epochs=epochs,
        logger=logger,
        log_every_n_steps=min(5, epoch),
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    ).fit(job, TrainingLoader(batches, epoch))
    job.to(hardware.device)
    with hardware.autocast():
        _report({"train": job.scored(stores["train"]), "validation": job.scored(stores["val"])}, names, folder)

    seen = backbone.photos + digests(flatten(train))
    tuned = Backbone(
        job.module.eval(), backbone.image_size, backbone.description, sorted({*backbone.classes, *names}), seen
    )
    BACKBONE.write(folder / BACKBONE.files[0], tuned.stored())
    return tuned


def _report(scored: dict[str, tuple[Tensor, Tensor]], names: list[str], folder: Path) -> None:
    overall = {}
    for split, (logits, labels) in scored.items():
        overall[f"{split}_accuracy"] = 100 * (logits.argmax(dim=1) == labels).float().mean().item()
        overall[f"{split}_loss"] = F.cross_entropy(logits, labels).item()
    if not all(np.isfinite(list(overall.values()))):
        raise UserError("The loss is no longer finite. Lower backbone.finetune.rate.")
    logits, labels = scored["validation"]
    figures = ClassFigures.of(logits.argmax(dim=1), labels, names)
    overall |= figures.weighted()
    write_json(folder / "finetune.json", overall)
    figures.write(folder)
    tell(
        table(
            ["fine-tuned backbone", "value"],
            ([name.replace("_", " "), f"{value:.3f}"] for name, value in overall.items()),
        )
    )
    tell(f"Per-class figures and the confusion matrix are in {folder}\n")
