"""The result of scoring episodes: a table in the terminal, results.json and episodes.csv."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from datamodules.episodes import Sampler
from datamodules.evaluation import rank_and_world
from datamodules.hardware import Hardware
from datamodules.interval import Score, score
from datamodules.outputs import table, write_csv, write_json
from metalab.cli.settings import Config


def say(text: str) -> None:
    if rank_and_world()[0] == 0:
        print(text, flush=True)


def report(config: Config, model: str, sampler: Sampler, accuracies: Tensor, hardware: Hardware, **more: Any) -> Score:
    result, folder, shape = score(accuracies), Path(config["output_dir"]), sampler.shape
    content = {
        "accuracy": result.mean,
        "ci95": result.ci95,
        "episodes": len(accuracies),
        **vars(shape),
        "dataset": config["data"]["name"],
        "split": sampler.split,
        "model": model,
        "seed": sampler.seed,
        "classes": sampler.classes,
        "device": torch.cuda.get_device_name(hardware.device) if hardware.device.type == "cuda" else "cpu",
        "precision": hardware.precision,
        "overrides": config.overrides,
        **more,
    }
    if rank_and_world()[0] == 0:
        write_csv(folder / "episodes.csv", ["episode", "accuracy"], enumerate((100 * accuracies).tolist()))
        write_json(folder / "results.json", content)
    classes = f"{len(sampler.classes)} ({sampler.split})"
    header = ["model", "dataset", "classes", "episode", "episodes", "accuracy (%, 95% interval)"]
    say(table(header, [[model, content["dataset"], classes, shape, f"{len(accuracies):,}", result]]))
    say(f"Written to {folder / 'results.json'}")
    return result
