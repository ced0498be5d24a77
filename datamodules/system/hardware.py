"""Which device to compute on, in what precision, and how much at a time."""

import ctypes
import platform
import re
import shutil
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from datamodules.system.errors import UserError, note

_PRECISIONS = {"bf16-mixed": torch.bfloat16, "16-mixed": torch.float16, "32-true": torch.float32}
_LARGEST_CHUNK = 2**28  # callers count roughly, and many CUDA kernels index a tensor with 31 bits


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    precision: str  # under Lightning's names

    @classmethod
    def choose(cls, accelerator: str = "auto", precision: str | int = "auto") -> "Hardware":
        """A GPU when there is one, and the fastest precision that the device has in hardware."""
        if not re.fullmatch(r"auto|cpu|gpu|cuda(:\d+)?", accelerator):
            raise UserError(f"trainer.accelerator must be auto, cpu, gpu or cuda:NUMBER, not {accelerator!r}.")
        gpu = None if accelerator == "cpu" else _usable_gpu(accelerator)
        if precision == "auto" and gpu:
            precision = "bf16-mixed" if torch.cuda.is_bf16_supported(including_emulation=False) else "16-mixed"
        elif precision == "auto":
            precision = "bf16-mixed" if torch.cpu._is_avx512_bf16_supported() else "32-true"
        precision = {"32": "32-true", "16": "16-mixed", "bf16": "bf16-mixed"}.get(str(precision), str(precision))
        if precision not in _PRECISIONS:
            raise UserError(f"trainer.precision must be auto or one of {', '.join(_PRECISIONS)}, not {precision!r}.")
        return cls(gpu or torch.device("cpu"), precision)

    def __str__(self) -> str:
        return f"{self.device} in {self.precision}"

    @property
    def name(self) -> str:
        return torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else "cpu"

    def for_trainer(self) -> dict[str, Any]:
        """The arguments with which a Lightning Trainer uses just this."""
        devices = [self.device.index] if self.device.type == "cuda" else 1
        return {"accelerator": self.device.type, "devices": devices, "precision": self.precision}

    def autocast(self) -> torch.autocast:
        mixed = self.precision != "32-true"
        return torch.autocast(self.device.type, _PRECISIONS[self.precision] if mixed else None, enabled=mixed)


def _usable_gpu(accelerator: str) -> torch.device | None:
    """None if the machine has no GPU. One that it has and cannot use is an error, or the user would wait for a CPU."""
    remedy = (
        "Update the NVIDIA driver, or install a PyTorch built for it (pytorch.org). Or use trainer.accelerator=cpu."
    )
    with warnings.catch_warnings(record=True) as complaints:  # PyTorch only warns of a driver that is too old
        warnings.simplefilter("always")
        available = torch.cuda.is_available()
    if not available:
        if complaints or torch.cuda.device_count():  # the count needs only the driver's management library
            cause = str(complaints[0].message).split(". ")[0] if complaints else "CUDA does not start"
            raise UserError(f"This machine has a GPU that PyTorch cannot use ({cause}). {remedy}")
        if accelerator != "auto":
            raise UserError(f"A GPU was asked for, but PyTorch sees none. {remedy}")
        if shutil.which("nvidia-smi") and not torch.backends.cuda.is_built():
            note("This PyTorch is built for CPUs only. To use the NVIDIA GPU, install a CUDA build (pytorch.org).")
        return None
    device = torch.device("cuda", int(accelerator.partition(":")[2] or torch.cuda.current_device()))
    if device.index >= torch.cuda.device_count():
        raise UserError(f"There is no {device}: the GPUs are numbered from 0 to {torch.cuda.device_count() - 1}.")
    try:
        torch.ones(1, device=device)  # fails if this PyTorch has no kernels for the card
    except RuntimeError as error:
        raise UserError(f"PyTorch cannot use {device} ({str(error).splitlines()[0]}). {remedy}") from error
    return device


def full_precision(tensor: Tensor) -> torch.autocast:
    """A context in which autocast leaves the arithmetic on `tensor`'s device alone."""
    return torch.autocast(tensor.device.type, enabled=False)


def chunk_size(device: torch.device, elements_each: int) -> int:
    """How many items of this many numbers to process together: a cacheful on a CPU, far more on a GPU."""
    budget = torch.cuda.get_device_properties(device).total_memory // 256 if device.type == "cuda" else 1 << 22
    return max(1, min(budget, _LARGEST_CHUNK) // elements_each)


def is_small_gpu(device: torch.device) -> bool:
    """Whether memory is worth saving at the cost of time."""
    return device.type == "cuda" and torch.cuda.get_device_properties(device).total_memory < 14 << 30


def images_per_chunk(device: torch.device, image_size: int) -> int:
    """How many images to embed together. A CNN's largest feature map has some tens of numbers a pixel."""
    return chunk_size(device, 32 * image_size**2)


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    """Through pinned memory, so that the host does not wait for the GPU to catch up."""
    tensor = torch.from_numpy(np.ascontiguousarray(array))
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor


def tune_process() -> None:
    """Process-wide settings for speed. The commands call this; a library user may."""
    torch.backends.cudnn.benchmark = True
    if platform.libc_ver()[0] == "glibc":
        # glibc hands large blocks back to the kernel, so every step would fault its activations in afresh.
        trim_threshold, mmap_threshold = -1, -3
        for parameter in (trim_threshold, mmap_threshold):
            ctypes.CDLL(None).mallopt(parameter, 1 << 30)
