"""An identifier in an ONNX file: what its metadata holds, and running it."""

import base64
import json
from pathlib import Path

import numpy as np

from datamodules.decode import decode_all
from datamodules.pictures import Picture
from datamodules.system.errors import UserError, require_extra
from fsl_baselines.predictions.answers import UNKNOWN_SHARE, Catalogue, Verdicts

INPUT, EXTRA = "pixels", "onnx"
_FORMAT, _VERSION = "metalab exported identifier", 1


def metadata(catalogue: Catalogue, image_size: int) -> dict[str, str]:
    """Each value is JSON."""
    preprocessing = {
        "size": image_size,
        "input": "uint8 [photos, size, size, 3], upright sRGB",
        "resize": "bicubic, so that the longer side is `size`",
        "pad": "to a square around the centre, in the median colour of the border's pixels",
    }
    values = {"format": _FORMAT, "version": _VERSION, "preprocessing": preprocessing, "unknown_share": UNKNOWN_SHARE}
    values |= catalogue._asdict() | {"thumbnails": [base64.b64encode(each).decode() for each in catalogue.thumbnails]}
    return {key: json.dumps(value) for key, value in values.items()}


class Exported:
    def __init__(self, model: Path | bytes) -> None:
        """From a file, or its content."""
        runtime = require_extra("onnxruntime", EXTRA)
        options = runtime.SessionOptions()
        options.log_severity_level = 4  # what goes wrong is raised too
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # decoding needs the cores too
        options.add_session_config_entry(
            "session.disable_prepacking", "1"
        )  # it repays its time only after a dozen photos
        try:
            self._session = runtime.InferenceSession(model, options, ["CPUExecutionProvider"])
            stored = self._session.get_modelmeta().custom_metadata_map
            values = {key: json.loads(stored[key]) for key in ("format", "version", "preprocessing")}
        except Exception as error:  # the runtime's errors share no base class
            raise UserError(
                f"{model!s:.300} is not an exported identifier, or it is damaged. Give one that `metalab export` wrote."
            ) from error
        if values["version"] > _VERSION:
            raise UserError(
                f"{model!s:.300} has format version {values['version']}, and this MetaLab reads up to {_VERSION}. "
                "Upgrade MetaLab."
            )
        catalogue = Catalogue(*(json.loads(stored[key]) for key in Catalogue._fields))
        self.catalogue = catalogue._replace(thumbnails=[base64.b64decode(each) for each in catalogue.thumbnails])
        self._size = values["preprocessing"]["size"]

    def verdicts(self, photos: list[Picture]) -> Verdicts[np.ndarray]:
        """One photo at a time, which is no slower, and keeps each answer's rounding its own."""
        pixels = decode_all(photos, self._size, "pad", "Identifying")
        return Verdicts.joined(self._session.run(Verdicts._fields, {INPUT: each[None]}) for each in pixels)
