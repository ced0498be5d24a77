"""Pretrained backbones, by timm's names."""

import difflib
import importlib
import inspect
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from datamodules.system.errors import UserError
from fsl_baselines.backbones.backbone import Backbone

DEFAULT = "convnext_tiny.fb_in22k"


class TimmModule(nn.Module):
    """A timm model without its classifier, behind the normalisation that its weights were trained with."""

    mean: Tensor
    std: Tensor

    def __init__(self, model: Any, mean: list[float], std: list[float]) -> None:
        super().__init__()
        self.model = model
        self.register_buffer("mean", torch.tensor(mean).view(3, 1, 1))
        self.register_buffer("std", torch.tensor(std).view(3, 1, 1))

    @property
    def width(self) -> int:
        return self.model.head_hidden_size

    def forward(self, images: Tensor) -> Tensor:
        """The pooled last layer and, where timm exposes one, the pooled layer three quarters of the way up."""
        images = ((images - self.mean) / self.std).contiguous(memory_format=torch.channels_last)
        if not hasattr(self.model, "forward_intermediates"):
            return self.model(images)
        final, maps = self.model.forward_intermediates(images)
        last, middle = maps[-1].float(), maps[max(0, round(0.75 * len(maps)) - 1)].float()
        # The last layer is strongest on the subject. The middle one still has the markings that tell look-alikes apart.
        attention = F.interpolate(last.square().sum(dim=1, keepdim=True), middle.shape[2:], mode="bilinear").flatten(1)
        places = F.layer_norm(middle.flatten(2).mT, middle.shape[1:2])
        details = (places * F.normalize(attention, p=1, dim=1)[..., None]).sum(dim=1)
        return torch.cat([self.model.forward_head(final).float(), details], dim=1)


def pretrained(name: str, image_size: int | None = None, weights: str | None = None) -> Backbone:
    """By timm's name or as hf-hub:OWNER/MODEL, with weights from the model hub or from the file `weights`."""
    import timm  # slow to import, and a LabNet backbone needs none of it

    on_hub = name.startswith(("hf-hub:", "hf_hub:"))
    if not on_hub:
        _require_model(name)
    overlay = {"file": weights, "custom_load": False, "source": ""} if weights else None
    try:
        config: Any
        if on_hub:
            config, architecture, layers = timm.models.load_model_config_from_hf(name.partition(":")[2])
        else:
            config, architecture, layers = vars(timm.get_pretrained_cfg(name)), name, {}
        config = vars(timm.models.PretrainedCfg()) | config
        size = image_size or config["input_size"][-1]
        options: dict[str, Any] = {"img_size": size} if config["fixed_input_size"] else {}
        model = timm.create_model(name, pretrained=True, num_classes=0, pretrained_cfg_overlay=overlay, **options)
    except Exception as error:  # the hub's client, its HTTP library and the file readers share no base class
        cause = f"read from {weights}" if weights else "downloaded"
        raise UserError(
            f"The weights of {name} could not be {cause} ({str(error).strip().partition(chr(10))[0][:200]}). "
            "Check the name and the connection to huggingface.co, or give the weights as backbone.weights=FILE."
        ) from error
    module = TimmModule(model, list(config["mean"]), list(config["std"]))
    # With the hub's description of the layers, so that they can be built again without a network.
    return Backbone(module.eval(), size, {"timm": architecture, "options": layers | options})


def _require_model(name: str) -> None:
    import timm

    architecture = name.partition(".")[0]
    if not timm.is_model(name) or name not in (architecture, *timm.list_pretrained(f"{architecture}.*")):
        close = difflib.get_close_matches(name, timm.list_pretrained(), n=1)
        raise UserError(
            f"backbone={name} is no preset, timm model or existing folder."
            + (f" Did you mean {close[0]}?" if close else "")
        )


def untrained(description: dict[str, Any]) -> TimmModule:
    """The layers of a `Backbone` with this description."""
    import timm

    if not timm.is_model(name := description["timm"]):  # this also keeps a file from naming something to fetch
        raise UserError(f"This version of timm has no model {name}. Upgrade timm.")
    reserved = {"num_classes", *inspect.signature(timm.create_model).parameters}
    options = {key: value for key, value in description["options"].items() if key not in reserved}
    return TimmModule(timm.create_model(name, num_classes=0, **options), [0.0] * 3, [1.0] * 3)


def restore_timm(stored: dict[str, Any]) -> Backbone:
    if "timm" not in stored["description"]:
        raise UserError("Its backbone is a trained run. Open it with the Identifier of the package that trained it.")
    importlib.import_module("timm")  # now, or what it makes on import would land on the meta device

    with torch.device("meta"):  # drawing initial weights takes longer than loading the real ones
        module = untrained(stored["description"])
    if dict(module.named_buffers()).keys() - stored["weights"].keys():  # only a real build computes these
        module = untrained(stored["description"])
    return Backbone.restored(module, stored)
