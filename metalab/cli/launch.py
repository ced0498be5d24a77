"""Starting a command's work: the device, the other processes, and the folder to write to."""

import os
from pathlib import Path

import torch
import torch.distributed as dist

from datamodules.errors import UserError
from datamodules.hardware import Hardware, tune_process
from metalab.cli.settings import Config

_KEPT = {"best.ckpt": "a training run", "last.ckpt": "a training run", "identifier.pt": "an identifier"}
_DISTRIBUTED = ("train", "evaluate")


def start(config: Config) -> Hardware:
    """With several devices this starts the other ranks, or joins those that torchrun or SLURM started."""
    options = config["trainer"]
    hardware = Hardware.choose(options["accelerator"], options["precision"])
    tune_process()
    if options["devices"] * options["num_nodes"] == 1:
        if int(os.environ.get("WORLD_SIZE", "1")) > 1:
            raise UserError(
                "This is one of several processes. Give trainer.devices= and trainer.num_nodes= to match them."
            )
        return hardware
    if config.command not in _DISTRIBUTED:
        raise UserError(f"{config.command} runs on one device. Leave out trainer.devices and trainer.num_nodes.")
    if hardware.device.type == "cuda" and options["devices"] > torch.cuda.device_count():
        raise UserError(f"trainer.devices={options['devices']}, but this machine has {torch.cuda.device_count()} GPUs.")
    if not dist.is_initialized():
        from lightning import Fabric  # slow to import, and one process needs none of it

        Fabric(
            accelerator=hardware.device.type, devices=options["devices"], num_nodes=options["num_nodes"], strategy="ddp"
        ).launch()
    folder = [config["output_dir"]]  # each rank made up a name of its own
    dist.broadcast_object_list(folder)
    config["output_dir"] = folder[0]
    return Hardware.choose(options["accelerator"], options["precision"])


def output_folder(config: Config, *, exclusive: bool) -> Path:
    """Made now, so that a bad path fails before the work. `exclusive` refuses one that holds a run or an identifier."""
    folder = Path(config["output_dir"])
    held = next((what for name, what in _KEPT.items() if (folder / name).exists()), None)
    if exclusive and held:
        offer = "Add resume=true to go on with it, or choose" if "resume" in config else "Choose"
        raise UserError(f"{folder} already holds {held}, which will not be overwritten. {offer} another output_dir.")
    folder.mkdir(parents=True, exist_ok=True)
    return folder
