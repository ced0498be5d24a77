"""Starting a job's work: the device, the other processes, and the folder to write to."""

import os
from pathlib import Path

import torch
import torch.distributed as dist

from datamodules.system.errors import UserError
from datamodules.system.hardware import Hardware, tune_process
from metalab.settings.job import Job
from metalab.settings.schema import OnDevice, Settings

_KEPT = {"best.ckpt": "a training run", "last.ckpt": "a training run", "identifier.pt": "an identifier"}
_DISTRIBUTED = ("train", "evaluate")


def start(job: Job[OnDevice]) -> Hardware:
    """With several devices this starts the other ranks, or joins those that torchrun or SLURM started."""
    trainer = job.settings.trainer
    if trainer.arguments and job.command != "train":
        raise UserError(f"{job.command} runs no Lightning Trainer. Leave out trainer.{next(iter(trainer.arguments))}.")
    named = trainer.devices if isinstance(trainer.devices, list) else []
    accelerator = f"cuda:{named[0]}" if named and trainer.accelerator != "cpu" else trainer.accelerator
    hardware = Hardware.choose(accelerator, trainer.precision)
    job.device = "gpu" if hardware.device.type == "cuda" else "cpu"
    tune_process()
    count = len(trainer.devices) if isinstance(trainer.devices, list) else trainer.devices
    if count * trainer.num_nodes == 1:
        if int(os.environ.get("WORLD_SIZE", "1")) > 1:
            raise UserError(
                "This is one of several processes. Give trainer.devices= and trainer.num_nodes= to match them."
            )
        return hardware
    if job.command not in _DISTRIBUTED:
        raise UserError(f"{job.command} runs on one device. Leave out trainer.devices and trainer.num_nodes.")
    if job.device == "gpu" and max(named, default=count - 1) >= torch.cuda.device_count():
        raise UserError(f"trainer.devices={trainer.devices}, but this machine has {torch.cuda.device_count()} GPUs.")
    if not dist.is_initialized():
        from lightning import Fabric  # slow to import, and one process needs none of it

        Fabric(
            accelerator=hardware.device.type, strategy="ddp", devices=trainer.devices, num_nodes=trainer.num_nodes
        ).launch()
    folder = [job.settings.output_dir]  # each rank made up a name of its own
    dist.broadcast_object_list(folder)
    job.set("output_dir", folder[0])
    return Hardware.choose(hardware.device.type, trainer.precision)


def output_folder(job: Job[Settings], *, exclusive: bool) -> Path:
    """Made now, so that a bad path fails before the work. `exclusive` refuses one that holds a run or an identifier."""
    folder = Path(job.settings.output_dir)
    held = next((what for name, what in _KEPT.items() if (folder / name).exists()), None)
    if exclusive and held:
        offer = "Add resume=true to go on with it, or choose" if "resume" in job.config else "Choose"
        raise UserError(f"{folder} already holds {held}, which will not be overwritten. {offer} another output_dir.")
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def provenance(job: Job[Settings], hardware: Hardware) -> dict[str, object]:
    """What a result records of how it was made."""
    overrides = [f"{key}={value}" for key, value in job.overrides.items()]
    return {"device": hardware.name, "precision": hardware.precision, "overrides": overrides}
