"""BioCLIP 2 (Gu et al., 2025), which was trained on photos of species. It is read through open_clip."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from datamodules.system.errors import require_extra
from fsl_baselines.backbones.backbone import Backbone, unloadable

NAME = "bioclip"
_ON_HUB, _ARCHITECTURE = "hf-hub:imageomics/bioclip-2", "ViT-L-14"
_LAYERS = ("image_size", "layers", "width", "head_width", "patch_size", "mlp_ratio")  # none names a thing to fetch
_LEAST_TEXT = {"context_length": 1, "vocab_size": 1, "width": 8, "heads": 1, "layers": 1}


class ClipModule(nn.Module):
    """The image half of a CLIP model, behind CLIP's normalisation."""

    mean: Tensor
    std: Tensor

    def __init__(self, options: dict[str, Any]) -> None:
        """With random weights."""
        super().__init__()
        open_clip, self.width = require_extra("open_clip", NAME), options["embed_dim"]
        layers = {key: options[key] for key in _LAYERS if key in options}
        self.model = open_clip.CLIP(self.width, layers, _LEAST_TEXT, quick_gelu=options["quick_gelu"]).visual
        self.register_buffer("mean", torch.tensor(open_clip.OPENAI_DATASET_MEAN).view(3, 1, 1))
        self.register_buffer("std", torch.tensor(open_clip.OPENAI_DATASET_STD).view(3, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        return self.model((images - self.mean) / self.std)


def load(image_size: int | None, weights: str | None) -> Backbone:
    """From the model hub, or from `weights`: a file of BioCLIP 2's, or a folder as the hub has it."""
    open_clip = require_extra("open_clip", NAME)
    if weights and Path(weights).is_file():
        source, file = _ARCHITECTURE, weights
    else:
        source, file = f"local-dir:{weights}" if weights else _ON_HUB, None
    try:
        model = open_clip.create_model(source, file, force_image_size=image_size, require_pretrained=True)
        config = open_clip.get_model_config(source)
        options = {key: value for key, value in config["vision_cfg"].items() if key in _LAYERS}
        options |= {"embed_dim": config["embed_dim"], "quick_gelu": config.get("quick_gelu", False)}
        options["image_size"] = size = model.visual.image_size[0]
        module = ClipModule(options)
        module.model.load_state_dict(model.visual.state_dict(), assign=True)
    except Exception as error:  # the hub's client, its HTTP library and the file readers share no base class
        raise unloadable(NAME, weights, error) from error
    return Backbone(module.eval(), size, {"open_clip": NAME, "options": options})
