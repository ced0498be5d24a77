"""What a result records of the model behind it, by which `gather` tells methods apart and pools their seeds."""

from typing import Any

from datamodules.system.errors import note
from fsl_baselines.backbones.backbone import pretrained_name
from metalab.checkpoint import Checkpoint
from metalab.settings.job import leaves

_RECIPE = ("model", "episode", "pretrain", "episodic", "augment")
_NO_PART_OF_IT = ("model._target_", "model.name", "pretrain.reuse")


def of_run(run: Checkpoint, dataset: str) -> dict[str, Any]:
    """Of a run that is scored on this dataset."""
    config, backbone = run.config, run.description.get("backbone", "labnet")
    recipe = dict(leaves({key: config[key] for key in _RECIPE if key in config}))
    recipe = {key: value for key, value in recipe.items() if key not in _NO_PART_OF_IT}
    recipe["trained_on"] = config.get("data", {}).get("name")
    if pretrained := isinstance(backbone, dict):
        recipe["backbone.image_size"], backbone = backbone["image_size"], pretrained_name(backbone)
    facts = {"model": run.description["name"], "training_seed": config.get("seed"), "recipe": recipe}
    return facts | ({"backbone": backbone} if facts["model"] == "metalab" else {}) | of_pretraining(pretrained, dataset)


def of_pretraining(pretrained: bool, dataset: str) -> dict[str, Any]:
    if pretrained and dataset in ("mini_imagenet", "tiered_imagenet"):
        note(f"Backbones pretrained on ImageNet have seen the test classes of {dataset}: report this figure apart.")
        return {"pretrained": True, "few_shot": False}
    return {"pretrained": pretrained}
