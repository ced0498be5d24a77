"""Starting a job's work: the device, and the other processes."""

import os

import torch
import torch.distributed as dist

from datamodules.system.errors import UserError
from datamodules.system.hardware import Hardware, tune_process
from metalab.settings.job import Job
from metalab.settings.schema import OnDevice, Settings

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


def provenance(job: Job[Settings], hardware: Hardware) -> dict[str, object]:
    """What a result records of how it was made."""
    overrides = [f"{key}={value}" for key, value in job.overrides.items()]
    return {"device": hardware.name, "precision": hardware.precision, "overrides": overrides}
