"""Which device to compute on, in what precision, and how much at a time."""

import ctypes
import platform
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from datamodules.errors import UserError

_PRECISIONS = {"bf16-mixed": torch.bfloat16, "16-mixed": torch.float16, "32-true": torch.float32}


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    precision: str  # under Lightning's names

    @classmethod
    def choose(cls, accelerator: str = "auto", precision: str | int = "auto") -> "Hardware":
        """A GPU when there is one, and the fastest precision that the device has in hardware."""
        if accelerator not in ("auto", "cpu", "gpu", "cuda"):
            raise UserError(f"trainer.accelerator must be auto, cpu or gpu, not {accelerator!r}.")
        gpu = accelerator != "cpu" and torch.cuda.is_available()
        if accelerator in ("gpu", "cuda") and not gpu:
            raise UserError(
                "A GPU was asked for, but PyTorch sees none. Check the driver, or use trainer.accelerator=cpu."
            )
        if precision == "auto" and gpu:
            precision = "bf16-mixed" if torch.cuda.is_bf16_supported(including_emulation=False) else "16-mixed"
        elif precision == "auto":
            precision = "bf16-mixed" if torch.cpu._is_avx512_bf16_supported() else "32-true"
        precision = {"32": "32-true", "16": "16-mixed", "bf16": "bf16-mixed"}.get(str(precision), str(precision))
        if precision not in _PRECISIONS:
            raise UserError(f"trainer.precision must be auto or one of {', '.join(_PRECISIONS)}, not {precision!r}.")
        return cls(torch.device("cuda", torch.cuda.current_device()) if gpu else torch.device("cpu"), precision)

    def autocast(self) -> torch.autocast:
        mixed = self.precision != "32-true"
        return torch.autocast(self.device.type, _PRECISIONS[self.precision] if mixed else None, enabled=mixed)


def full_precision(tensor: Tensor) -> torch.autocast:
    """A context in which autocast leaves the arithmetic on `tensor`'s device alone."""
    return torch.autocast(tensor.device.type, enabled=False)


def at_a_time(device: torch.device, elements_each: int) -> int:
    """How many items of this many numbers to process together: a cacheful on a CPU, far more on a GPU."""
    budget = torch.cuda.get_device_properties(device).total_memory // 256 if device.type == "cuda" else 1 << 22
    return max(1, budget // elements_each)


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
