"""MetaLab: few-shot image recognition in the CIELab colour space."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from metalab.api import evaluate, train
    from metalab.identifier import Identifier
    from metalab.models.factory import create_model
    from metalab.models.metalab import MetaLab
    from metalab.models.paper import PaperMetaLab
    from metalab.recogniser import load
    from metalab.training.episodic import EpisodicModule
    from metalab.training.pretrain import PretrainModule

__all__ = [
    "EpisodicModule",
    "Identifier",
    "MetaLab",
    "PaperMetaLab",
    "PretrainModule",
    "create_model",
    "evaluate",
    "load",
    "train",
]
# Each is imported on first use, so that the command line can start without torch.
_HOMES = {
    "EpisodicModule": "training.episodic",
    "Identifier": "identifier",
    "MetaLab": "models.metalab",
    "PaperMetaLab": "models.paper",
    "PretrainModule": "training.pretrain",
    "create_model": "models.factory",
    "evaluate": "api",
    "load": "recogniser",
    "train": "api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'metalab' has no attribute {name!r}")
    return getattr(import_module(f"metalab.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
