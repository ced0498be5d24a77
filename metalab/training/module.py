"""What the two LightningModules share: a network, its schedule, its checkpoints, and scoring it on episodes."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from lightning import LightningModule
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor

from datamodules.batches import EpisodeBatch, Fetch, gather
from datamodules.episodes import generator
from datamodules.episodic import EpisodicDataModule
from datamodules.store import Store
from fsl_baselines.evaluation.embeddings import Embeddings
from fsl_baselines.evaluation.evaluator import share_right
from fsl_baselines.evaluation.metric import MeanInterval
from metalab.checkpoint import CHECKPOINT, Checkpoint
from metalab.models.factory import rebuild
from metalab.models.losses import Terms
from metalab.models.network import Network
from metalab.training.schedules import rise_and_fall


class NetworkModule(LightningModule):
    """Logs `val/accuracy` and `test/accuracy` in percent, each with `ci95`, the half-width of its 95% interval."""

    stage: ClassVar[str]  # its section of the settings
    compute_loss: Callable[..., tuple[Terms, Any]]  # all the arithmetic of a step, which torch.compile takes whole

    def __init__(self, network: Network | Mapping[str, Any], **hyperparameters: Any) -> None:
        super().__init__()
        self.network: Network = network if isinstance(network, Network) else rebuild(network)
        # A description, since a checkpoint that held the module itself could not be read with `weights_only`.
        self.save_hyperparameters({"network": self.network.description, **hyperparameters})
        self.accuracy = MeanInterval()
        self._embeddings: dict[Store, Tensor | Fetch] = {}

    @classmethod
    def load_from_checkpoint(cls, checkpoint_path: Any, *args: Any, **kwargs: Any) -> Self:
        """As Lightning's. It also takes a run's folder and an older format, and by default unpickles only weights."""
        if isinstance(checkpoint_path, str | Path) and "://" not in str(checkpoint_path):
            checkpoint_path = CHECKPOINT.serialised(Checkpoint.read(checkpoint_path).content)
        kwargs.setdefault("weights_only", True)
        return super().load_from_checkpoint(checkpoint_path, *args, **kwargs)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        record = getattr(self.trainer.datamodule, "record", {})  # type: ignore[attr-defined]
        checkpoint |= CHECKPOINT.header | record | {"stage": self.stage}

    def forward(self, support: Tensor, support_labels: Tensor, query: Tensor) -> Tensor:
        """Episodes of images to logits: see `Network.forward`."""
        return self.network(support, support_labels, query)

    def make_optimizer(self) -> torch.optim.Optimizer:
        raise NotImplementedError

    def lr_share(self, step: int, steps: float) -> float:
        return rise_and_fall(step, steps)

    def configure_optimizers(self) -> OptimizerLRScheduler:
        optimizer, steps = self.make_optimizer(), self.trainer.estimated_stepping_batches
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: self.lr_share(step, steps))
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        """Dropout and CutMix follow from the batch's number, as its images do, so that a resumed fit is exact."""
        if isinstance(data := self.trainer.datamodule, EpisodicDataModule):  # type: ignore[attr-defined]
            on_gpu = self.device.type == "cuda"
            source = torch.cuda.default_generators[self.device.index] if on_gpu else torch.default_generator
            rng = generator(data.seed, "dropout", data.loader.step - 1, self.global_rank)
            source.manual_seed(int(rng.integers(2**62)))

    def log_training(self, terms: Terms, accuracies: dict[str, Tensor]) -> Tensor:
        """Returns the loss, which is the sum of the terms."""
        loss = torch.stack(list(terms.values())).sum()
        self.log("train/loss", loss)  # not for the progress bar, for which Lightning would wait for the GPU every step
        self.log_dict({f"{self.stage}_loss/{name}": term for name, term in terms.items()})
        self.log_dict({f"{self.stage}_accuracy/{name}": 100 * share for name, share in accuracies.items()})
        return loss

    def validation_step(self, batch: Any, batch_idx: int = 0) -> None:
        self._score(batch)

    def test_step(self, batch: Any, batch_idx: int = 0) -> None:
        self._score(batch)

    def on_validation_epoch_end(self) -> None:
        self._log_score("val")

    def on_test_epoch_end(self) -> None:
        self._log_score("test")

    def embeddings_of(self, store: Store) -> Tensor | Fetch:
        return Embeddings(self.network.embed, store)

    def _score(self, batch: Any) -> None:
        if isinstance(batch, EpisodeBatch):
            if batch.store not in self._embeddings:
                self._embeddings = {batch.store: self.embeddings_of(batch.store)}
            support, support_labels, query, query_labels = gather(self._embeddings[batch.store], batch.indices)
            logits = self.network.classify(support, support_labels, query)
        else:
            *episodes, query_labels = batch
            logits = self(*episodes)
        self.accuracy.update(100 * share_right(logits, query_labels))

    def _log_score(self, split: str) -> None:
        if self.accuracy.update_called:  # a subclass's own step may have scored in its own way
            accuracy, ci95 = self.accuracy.compute()
            self.log(f"{split}/accuracy", accuracy, prog_bar=True, sync_dist=True)
            interval = {"ci95": ci95, "lower": accuracy - ci95, "upper": accuracy + ci95}
            self.log_dict({f"{split}/{name}": value for name, value in interval.items()}, sync_dist=True)
        self.accuracy.reset()

    def on_validation_model_eval(self) -> None:
        super().on_validation_model_eval()
        self._embeddings = {}  # the weights may have changed

    def on_test_model_eval(self) -> None:
        super().on_test_model_eval()
        self._embeddings = {}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.network})"
