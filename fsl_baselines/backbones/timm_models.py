"""Backbones from timm, by its names."""

import difflib
import inspect
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from datamodules.system.errors import UserError
from fsl_baselines.backbones.backbone import Backbone, unloadable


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

    @property
    def has_maps(self) -> bool:
        return hasattr(self.model, "forward_intermediates")

    def forward(self, images: Tensor) -> Tensor:
        """The pooled last layer and, where timm exposes one, the pooled layer three quarters of the way up."""
        return self.with_saliency(images)[0] if self.has_maps else self.model(self._normalised(images))

    def with_saliency(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The features, and how strongly the last layer responds at each of its places [N, H, W]."""
        final, maps = self.model.forward_intermediates(self._normalised(images))
        last, middle = maps[-1].float(), maps[max(0, round(0.75 * len(maps)) - 1)].float()
        # The last layer is strongest on the subject. The middle one still has the markings that tell look-alikes apart.
        saliency = last.square().sum(dim=1, keepdim=True)
        attention = F.interpolate(saliency, middle.shape[2:], mode="bilinear").flatten(1)
        places = F.layer_norm(middle.flatten(2).mT, middle.shape[1:2])
        details = (places * F.normalize(attention, p=1, dim=1)[..., None]).sum(dim=1)
        return torch.cat([self.model.forward_head(final).float(), details], dim=1), saliency[:, 0]

    def _normalised(self, images: Tensor) -> Tensor:
        return ((images - self.mean) / self.std).contiguous(memory_format=torch.channels_last)


def load(name: str, image_size: int | None, weights: str | None) -> Backbone:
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
        raise unloadable(name, weights, error) from error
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
