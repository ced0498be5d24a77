"""An identifier as one ONNX file, traced from the encoder and the judge that `predict` runs."""

import io
import logging
from dataclasses import fields, is_dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from datamodules.augment import unit_range
from datamodules.sources.inputs import pictures_in
from datamodules.system.atomic import atomic_write
from datamodules.system.errors import UserError, require_extra
from datamodules.system.hardware import Hardware
from fsl_baselines.identifier import Identifier
from fsl_baselines.predictions.answers import Verdicts
from fsl_baselines.predictions.exported import EXTRA, INPUT, Exported, metadata

_CHECKED = 6  # reference photos
# A typicality moves in steps of up to a twentieth.
_TOLERANCES = {"probabilities": 2e-3, "typicality": 0.06, "evidence": 0.02}
_LARGEST = 2**31 - 2**24  # bytes of one file, less some room for the graph


class _Whole(nn.Module):
    def __init__(self, identifier: Identifier) -> None:
        super().__init__()
        self.looks, self.encoder = identifier.looks, identifier.looks.encoder.module.cpu()
        self.judge = _in_single_precision(identifier.judge)

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.judge(self.looks.sight(self.encoder(unit_range(pixels.permute(0, 3, 1, 2))))))


def write_onnx(identifier: Identifier, file: Path) -> None:
    """Nothing is written unless the file gives the identifier's own answers."""
    require_extra("onnxscript", EXTRA), require_extra("onnxruntime", EXTRA)
    _require_agreement(identifier, content := _serialised(identifier))
    with atomic_write(file) as output:
        output.write(content)


def _serialised(identifier: Identifier) -> bytes:
    size = identifier.looks.encoder.image_size
    program, about = _traced(identifier, size), metadata(identifier.references.catalogue, size)
    weights = sum(each.const_value.nbytes for each in program.model.graph.initializers.values())
    if weights + sum(map(len, about.values())) > _LARGEST:
        raise UserError("This identifier is larger than the 2 GB that an ONNX file can hold. Use a smaller backbone.")
    program.model.metadata_props.update(about)
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # they hold stack traces, with this computer's paths
    return program.model_proto.SerializeToString()


@torch.no_grad()
def _traced(identifier: Identifier, size: int) -> Any:
    whole, pixels = _Whole(identifier).eval(), torch.zeros(2, size, size, 3, dtype=torch.uint8)
    whole(pixels)  # so that the references' unit vectors enter the file, and not the steps to them
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        return torch.onnx.export(
            whole,
            (pixels,),
            input_names=[INPUT],
            output_names=Verdicts._fields,
            dynamic_shapes=({0: "photos"},),
            opset_version=20,
            verbose=False,
        )
    except torch.onnx.OnnxExporterError as error:
        raise _unexportable(identifier) from error


def _unexportable(identifier: Identifier) -> UserError:
    return UserError(f"ONNX lacks an operation of this backbone ({identifier.backbone.name}). Fit with another.")


def _in_single_precision(value: Any) -> Any:
    """Runtimes for phones and browsers have no double."""
    if is_dataclass(value) and not isinstance(value, type):
        return replace(value, **{each.name: _in_single_precision(getattr(value, each.name)) for each in fields(value)})
    return value.float() if isinstance(value, Tensor) and value.is_floating_point() else value


def _require_agreement(identifier: Identifier, content: bytes) -> None:
    """On some of its own thumbnails, and on some noise."""
    try:
        exported = Exported(content)
    except UserError as error:
        raise _unexportable(identifier) from error
    own = [Image.open(io.BytesIO(each)) for each in identifier.references.thumbnails if each]
    noise = Image.fromarray(np.random.default_rng(0).integers(256, size=(6, 8, 3), dtype=np.uint8))
    pictures = pictures_in([*own[:: len(own) // _CHECKED + 1], noise])
    expected, found = identifier.verdicts(pictures, Hardware.choose("cpu", "32")), exported.verdicts(pictures)
    for name, tolerance in _TOLERANCES.items():
        if not np.allclose(getattr(found, name), getattr(expected, name), rtol=0, atol=tolerance):
            raise UserError(
                f"As ONNX, this identifier gives other {name}, so it was not written. Use another backbone."
            )
