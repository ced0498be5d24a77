"""The network of a run, on the backbone that its settings name."""

from pathlib import Path

import torch

from datamodules.embedding_cache import cached_embeddings
from datamodules.store import Store
from datamodules.system.errors import UserError
from datamodules.system.hardware import Hardware
from fsl_baselines.backbones.pretrained import pretrained
from metalab.checkpoint import Checkpoint
from metalab.models.factory import create_model, model_class
from metalab.models.metalab import OWN_BACKBONES, MetaLab
from metalab.models.network import Network
from metalab.models.pretrained import PretrainedEncoder
from metalab.settings.job import Job
from metalab.settings.schema import TrainSettings

_SMALL_BY_DEFINITION = ("demo", "cifar_fs", "fc100", "mini_imagenet", "tiered_imagenet")  # a larger store adds nothing


def network_for(job: Job[TrainSettings], resuming: Checkpoint | None) -> Network:
    settings = job.settings
    name, kind, backbone = settings.model["name"], model_class(settings.model), settings.backbone.name
    if not issubclass(kind, Network):
        raise UserError(f"model={name} is fitted to each episode and has nothing to train. Evaluate it instead.")
    torch.manual_seed(settings.seed)
    if not issubclass(kind, MetaLab):
        if settings.pretrain.steps or settings.episodic.varied or settings.episodic.frozen or backbone != "labnet":
            raise UserError(
                f"model={name} learns from episodes of images alone. Leave backbone, pretrain.steps, "
                "episodic.varied and episodic.frozen as they are."
            )
        return create_model(**settings.model)
    if backbone in OWN_BACKBONES:
        return create_model(**settings.model, backbone=backbone)
    if resuming:  # which has the weights, so nothing is downloaded
        return create_model(**settings.model, backbone=resuming.description["backbone"])
    return _on_pretrained(job)


def _on_pretrained(job: Job[TrainSettings]) -> Network:
    settings, asked = job.settings, job.settings.backbone
    if asked.finetune or Path(asked.name).exists():
        raise UserError(
            f"train takes backbone={', '.join(OWN_BACKBONES)} or a timm model. "
            "For a run's encoder, give pretrain.reuse=RUN."
        )
    if settings.pretrain.reuse or (settings.pretrain.steps and "pretrain.steps" in job.given):
        raise UserError(f"{asked.name} is already pretrained. Leave out pretrain.steps and pretrain.reuse.")
    backbone = pretrained(asked.name, asked.image_size, asked.weights)
    job.set("pretrain.steps", 0)
    if "data.image_size" not in job.given and settings.data.name not in _SMALL_BY_DEFINITION:
        job.set("data.image_size", backbone.image_size)
    network = create_model(**job.settings.model, backbone=backbone.description | {"image_size": backbone.image_size})
    network.encoder.module.load_state_dict(backbone.module.state_dict())
    return network


def centre_on(store: Store, network: Network, hardware: Hardware) -> None:
    """A pretrained backbone's features all lie to one side, which the graph would take for a strange subject."""
    if isinstance(encoder := network.encoder, PretrainedEncoder):
        images = store.to(device := hardware.device).sample()
        with network.to(device).evaluating(), hardware.autocast():
            encoder.centre += cached_embeddings(
                encoder, (store.key, len(images)), store.size, device, lambda: encoder(images)
            ).mean(dim=0)
        network.cpu()
