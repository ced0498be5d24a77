"""Pretrained backbones by name, and the same layers again from what was stored of one."""

import importlib
from typing import Any

import torch

from datamodules.system.errors import UserError, require_extra
from fsl_baselines.backbones import bioclip, timm_models
from fsl_baselines.backbones.backbone import Backbone, pretrained_name

DEFAULT = "convnext_tiny.fb_in22k"


def pretrained(name: str, image_size: int | None = None, weights: str | None = None) -> Backbone:
    """BioCLIP, a timm model or hf-hub:OWNER/MODEL, with weights from the model hub or from the file `weights`."""
    return bioclip.load(image_size, weights) if name == bioclip.NAME else timm_models.load(name, image_size, weights)


def untrained(description: dict[str, Any]) -> timm_models.TimmModule | bioclip.ClipModule:
    """The layers of a `Backbone` with this description."""
    return timm_models.untrained(description) if "timm" in description else bioclip.ClipModule(description["options"])


def restore_pretrained(stored: dict[str, Any]) -> Backbone:
    if not pretrained_name(description := stored["description"]):
        raise UserError("Its backbone is a trained run. Open it with the Identifier of the package that trained it.")
    # Now, or what they make on import would land on the meta device.
    importlib.import_module("timm") if "timm" in description else require_extra("open_clip", bioclip.NAME)
    with torch.device("meta"):  # drawing initial weights takes longer than loading the real ones
        module = untrained(description)
    if dict(module.named_buffers()).keys() - stored["weights"].keys():  # only a real build computes these
        module = untrained(description)
    return Backbone.restored(module, stored)
