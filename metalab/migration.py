"""Checkpoints of format version 1, as version 2. Their networks give the same answers as before."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from metalab.checkpoint import CHECKPOINT, Checkpoint
from metalab.models.factory import rebuild
from metalab.models.network import Network

_WHOLLY_TRUSTED = 30.0  # a logit whose sigmoid is 1 in single precision


def upgraded(old: dict[str, Any]) -> Checkpoint:
    config = _config(old["config"])
    network = _network(config["model"], old["weights"])
    record = {key: old[key] for key in ("classes", "stores", "photos", "validation_photos") if key in old}
    checkpoint = Checkpoint.of(network, record | {"config": config})
    if old["progress"]:
        checkpoint.content.update(_progress(old["progress"], config, network))
    return checkpoint


def upgraded_backbone(stored: dict[str, Any]) -> dict[str, Any]:
    """Of a run that an identifier or a fine-tuned backbone holds."""
    weights = {name.removeprefix("network."): weight for name, weight in stored["weights"].items()}
    network = _network(_config(stored["description"])["model"], weights)
    description = {"network": network.description, "checkpoint_version": CHECKPOINT.version, "whole": False}
    return stored | {"description": description, "weights": network.state_dict(prefix="network.")}


def _config(old: dict[str, Any]) -> dict[str, Any]:
    """With the settings that have been added since, at the values that version 1 implied."""
    size = old["data"]["image_size"]
    added = {
        "metalab": {"image_size": size, "labnet": 1, "resolution": size, "views": 2, "dropout": 0.0, "node_hidden": 16},
        "metalab_paper": {"image_size": size} | {key: old["episode"][key] for key in ("way", "shot", "query")},
    }
    return old | {"model": old["model"] | added.get(old["model"]["name"], {})}


def _network(description: dict[str, Any], weights: Mapping[str, Tensor]) -> Network:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)  # the added layers are silent, but a cache is keyed by all weights
        network = rebuild(description)
    network.load_state_dict(_widened(weights, network))
    return network


def _widened(old: Mapping[str, Tensor], network: Network) -> dict[str, Tensor]:
    """LabGNN has gained inputs, outputs and layers. With zero weights, they change nothing."""
    new, old = network.state_dict(), dict(old)
    if network.name == "metalab":
        old["graph.direct_weights"] = torch.stack([old.pop(f"graph.direct_weights.{part}") for part in range(4)])
        old["graph.confidence"], old["graph.self_edge"] = torch.tensor(_WHOLLY_TRUSTED), torch.tensor(0.0)
    return new | {name: _padded(weight, new[name]) for name, weight in old.items()}


def _padded(old: Tensor, like: Tensor) -> Tensor:
    padded = torch.zeros_like(like, dtype=old.dtype)
    padded[tuple(map(slice, old.shape))] = old
    return padded


def _progress(old: dict[str, Any], config: dict[str, Any], network: Network) -> dict[str, Any]:
    """An unfinished run's state, as Lightning and the run's callbacks would have saved it at that step."""
    from metalab.settings import schema  # only here is Lightning needed, which is slow to import
    from metalab.training import stages

    stage, step, recipe = old["stage"], old["step"], config[old["stage"]]
    module: Any
    if stage == "pretrain":
        module = stages.pretrain_module(network, schema.PretrainSettings(**recipe))
        module.add_classifier(old["module"]["classifier"].shape[-1] // module.turns)
        module.classifier.data = old["module"]["classifier"]
        optimizer = old["optimizer"]
        peaks = [recipe["filter_rate"], recipe["rate"]]
    else:
        module = stages.episodic_module(network, schema.EpisodicSettings(**recipe))
        optimizer = _adam(old, recipe, module)
        peaks = [group["lr"] for group in optimizer["param_groups"]]
    for group, peak in zip(optimizer["param_groups"], peaks, strict=True):
        group.update(initial_lr=peak, lr=peak * module.lr_share(step, recipe["steps"]))
    done = dict.fromkeys(("ready", "started", "processed", "completed"), step)
    stepped = {"ready": step, "completed": step}
    begun = {"ready": 1, "started": 1, "processed": 0, "completed": 0}
    loop = {
        "epoch_progress": {"total": begun, "current": begun},
        "epoch_loop.state_dict": {"_batches_that_stepped": step + config["pretrain"]["steps"] * (stage == "episodic")},
        "epoch_loop.batch_progress": {"total": done, "current": done, "is_last_batch": False},
        "epoch_loop.automatic_optimization.optim_progress": {
            "optimizer": {
                "step": {"total": stepped, "current": stepped},
                "zero_grad": {"total": stepped, "current": stepped},
            }
        },
    }
    best = old["best"] and old["best"] | {"weights": _network(config["model"], old["best"]["weights"]).state_dict()}
    return {
        "stage": stage,
        "stage_finished": step >= recipe["steps"],
        "global_step": step,
        "state_dict": module.state_dict(),
        "hyper_parameters": dict(module.hparams),
        "loops": {"fit_loop": loop},
        "optimizer_states": [optimizer],
        "lr_schedulers": [{"last_epoch": step, "lr_lambdas": [None] * len(peaks)}],
        "callbacks": {"Selection": best} if best else {},
        "EpisodicDataModule": {"step": step},
    }


def _adam(old: dict[str, Any], recipe: dict[str, Any], module: Any) -> dict[str, Any]:
    """Version 1 kept Adam's moments by position. They are matched by name, since the groups have changed."""
    groups: dict[float, list[str]] = {}
    for key, weight in old["module"].items():
        name = key.removeprefix("network.")
        statistic = name.endswith(("running_mean", "running_var", "num_batches_tracked"))
        if not statistic and not (recipe["frozen"] and name.startswith("encoder.")):
            narrow = recipe["scalar_rate"] and (weight.ndim == 0 or "similarity" in name)
            groups.setdefault(recipe["scalar_rate" if narrow else "rate"], []).append(name)
    places = {name: place for place, name in enumerate(name for names in groups.values() for name in names)}
    module.setup("fit")
    new, parameters = module.make_optimizer().state_dict(), dict(module.network.named_parameters())
    for group in new["param_groups"]:
        group |= {key: old["optimizer"]["param_groups"][0][key] for key in ("fused", "foreach")}
        for place, name in zip(group["params"], group["param_names"], strict=True):
            if state := old["optimizer"]["state"].get(places.get(name)):
                moments = {key: _padded(state[key], parameters[name]) for key in ("exp_avg", "exp_avg_sq")}
                new["state"][place] = state | moments
    return new
