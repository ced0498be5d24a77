"""The LightningModules: whole-class pre-training of LabNet, and episodic training."""

from typing import Any

import torch
import torch.nn.functional as F
from lightning import LightningModule
from torch import Tensor, nn

from datamodules.episodes import Episodes, generator
from datamodules.evaluation import Trial, accuracies, embed_store
from datamodules.interval import Score, score
from metalab.audit import in_class_order
from metalab.losses import Terms
from metalab.models import MetaLab
from metalab.network import Network
from metalab.training.muon import Muon


class Stage(LightningModule):
    """All that a step does follows from the seed and the step's number, so a resumed run repeats the unbroken one."""

    name: str

    def __init__(self, network: Network, recipe: dict[str, Any], seed: int) -> None:
        super().__init__()
        self.network, self.recipe, self.seed = network, recipe, seed
        self.step = 0  # how many are done
        self.optimizer_state: dict[str, Any] | None = None  # to resume from
        self.validation = Score(float("nan"), float("nan"))

    def make_optimizer(self) -> torch.optim.Optimizer:
        raise NotImplementedError

    def learn(self, batch: Any) -> tuple[Terms, dict[str, Tensor]]:
        """The loss terms, and accuracies by name."""
        raise NotImplementedError

    def configure_optimizers(self) -> torch.optim.Optimizer:
        optimizer = self.make_optimizer()
        self.peak_rates = [group["lr"] for group in optimizer.param_groups]
        if self.optimizer_state:
            optimizer.load_state_dict(self.optimizer_state)
        return optimizer

    def rate(self) -> float:
        """The share of the peak learning rate: halved at intervals, or else a short rise and a linear fall."""
        if interval := self.recipe.get("halve_every"):
            return float(0.5 ** (self.step // interval))
        steps: int = self.recipe["steps"]
        return min((self.step + 1) / (0.05 * steps), (1 - self.step / steps) / 0.95, 1)

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        for group, peak in zip(self.trainer.optimizers[0].param_groups, self.peak_rates, strict=True):
            group["lr"] = peak * self.rate()
        source = (
            torch.cuda.default_generators[self.device.index] if self.device.type == "cuda" else torch.default_generator
        )
        source.manual_seed(int(generator(self.seed, "dropout", self.step, self.global_rank).integers(2**62)))

    def training_step(self, batch: Any) -> dict[str, Any]:
        terms, accuracy = self.learn(batch)
        self.step += 1
        figures = {f"loss/{name}": term.detach() for name, term in terms.items()}
        figures |= {f"accuracy/{name}": 100 * value for name, value in accuracy.items()}
        return {"loss": torch.stack(list(terms.values())).sum(), "figures": figures}

    def validation_embeddings(self, trial: Trial) -> Tensor:
        return embed_store(self.network.embed, trial.store)

    def validation_step(self, trial: Trial) -> None:
        self.validation = score(
            accuracies(self.network.classify, self.validation_embeddings(trial), trial.sampler, trial.episodes)
        )


class Pretraining(Stage):
    """A linear classifier over all training classes on each tier: of both halves together, and of each alone."""

    name = "pretrain"

    def __init__(self, network: MetaLab, recipe: dict[str, Any], seed: int, classes: int) -> None:
        super().__init__(network, recipe, seed)
        network.graph.requires_grad_(False)
        self.turns = 4 if recipe["rotations"] else 1
        bound = (2 * network.embedding) ** -0.5
        self.classifier = nn.Parameter(
            torch.empty(2, 2, network.embedding, classes * self.turns).uniform_(-bound, bound)
        )

    def make_optimizer(self) -> torch.optim.Optimizer:
        # The first block's filters have too few inputs to be orthogonal to one another.
        layers = [layer for layer in self.network.encoder.modules() if isinstance(layer, nn.Conv2d)][1:]
        filters = [layer.weight for layer in layers]
        rest = [each for each in self.parameters() if each.requires_grad and not any(each is bank for bank in filters)]
        groups = [
            {
                "params": filters,
                "lr": self.recipe["filter_rate"],
                "weight_decay": self.recipe["filter_decay"],
                "banks": layers[0].groups,
            },
            {"params": rest, "lr": self.recipe["rate"], "weight_decay": self.recipe["decay"]},
        ]
        return Muon(groups, torch.bfloat16 if self.trainer.precision == "bf16-mixed" else torch.float32)

    def learn(self, batch: tuple[Tensor, Tensor]) -> tuple[Terms, dict[str, Tensor]]:
        images, labels = batch
        if self.turns > 1:  # each quarter turn of a class is a class of its own
            images = torch.cat([part.rot90(turn, (2, 3)) for turn, part in enumerate(images.tensor_split(4))])
            labels = torch.cat([4 * part + turn for turn, part in enumerate(labels.tensor_split(4))])
        light, colour = torch.einsum("nthd,thdc->hnct", self.network.encoder(images), self.classifier).float()
        targets = labels[:, None].expand(-1, 2)
        # Left to the joint loss, each half leans on the other, and neither graph gets good nodes.
        views = {"both": (2, light + colour), "light": (1, 1.5 * light), "colour": (1, 1.5 * colour)}
        terms = {
            name: weight * F.cross_entropy(logits, targets, label_smoothing=self.recipe["smoothing"])
            for name, (weight, logits) in views.items()
        }
        return terms, {"classes": (views["both"][1][..., -1].argmax(dim=1) == labels).float().mean()}


class EpisodicTraining(Stage):
    """Trains the classifier on episodes: with its encoder, or on the embeddings of a frozen one."""

    name = "episodic"

    def __init__(self, network: Network, recipe: dict[str, Any], seed: int) -> None:
        super().__init__(network, recipe, seed)
        network.requires_grad_(True).encoder.requires_grad_(not recipe["frozen"])
        self._validation_embeddings: Tensor | None = None

    def make_optimizer(self) -> torch.optim.Optimizer:
        # Single numbers and the layers that see only a few are far less prone to overfit than the wide layers.
        groups: dict[float, list[Tensor]] = {}
        for name, parameter in self.network.named_parameters():
            if parameter.requires_grad:
                narrow = self.recipe["scalar_rate"] and (parameter.ndim == 0 or "similarity" in name)
                groups.setdefault(self.recipe["scalar_rate" if narrow else "rate"], []).append(parameter)
        kernel: dict[str, Any] = {
            "foreach" if self.recipe["clip"] else "fused": True
        }  # Lightning cannot clip a fused one
        rated = [{"params": parameters, "lr": rate} for rate, parameters in groups.items()]
        return torch.optim.Adam(rated, weight_decay=self.recipe["decay"], **kernel)

    def learn(self, batch: Episodes[Tensor]) -> tuple[Terms, dict[str, Tensor]]:
        if self.recipe.get("class_order"):
            batch = in_class_order(batch)
        if not self.recipe["frozen"]:
            images = torch.cat([batch.support, batch.query], dim=1)
            embeddings = self.network.embed(images.flatten(0, 1)).unflatten(0, images.shape[:2])
            support, query = embeddings.tensor_split([batch.support.shape[1]], dim=1)
            batch = batch._replace(support=support, query=query)
        terms, steps = self.network.learn(batch)
        right = (torch.stack(steps).argmax(dim=-1) == batch.query_labels).float().mean(dim=(1, 2))
        return terms, {f"generation_{number:02d}": share for number, share in enumerate(right, start=1)}

    def validation_embeddings(self, trial: Trial) -> Tensor:
        if self._validation_embeddings is None or not self.recipe["frozen"]:
            self._validation_embeddings = super().validation_embeddings(trial)
        return self._validation_embeddings
