"""MetaLab: few-shot image recognition in the CIELab colour space."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pathlib import Path

    from metalab.recogniser import Recogniser


def load(run: "str | Path", device: str = "auto") -> "Recogniser":
    """The classifier in a run folder or a .ckpt file, to call as `model(support, support_labels, query)`."""
    from metalab.recogniser import Recogniser  # here, so that the command line can start without torch

    return Recogniser(run, device)
