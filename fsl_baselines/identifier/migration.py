"""An identifier of format version 1 in today's form, in which it gives the same answers."""

from dataclasses import asdict, replace
from typing import Any

import torch

from datamodules.fingerprints import FINGERPRINT
from fsl_baselines.identifier.references import References
from fsl_baselines.identifier.space import Space
from fsl_baselines.identifier.unknown import Resemblance

_FLAGGED = 0.05  # the share of good photos that its one threshold was for


def upgraded(content: dict[str, Any]) -> dict[str, Any]:
    """It took one look at a photo, compared photos by a plain cosine, and kept no specimens and no pictures."""
    count, length = content["references"]["features"].shape
    references = content["references"] | {
        "specimens": [""] * count,
        "fingerprints": torch.zeros(count * FINGERPRINT.itemsize, dtype=torch.uint8),
        "thumbnails": (torch.zeros(0, dtype=torch.uint8), [0] * count),
    }
    plain, ridge = Space.plain(length, references["width"]), content["ridge"]
    own = {"mean": ridge["mean"].double(), "spread": ridge["spread"].double()}
    space = replace(plain, **own, width=ridge["width"], details=ridge["details"])

    # Its threshold stands, and the references say what other shares would be.
    fitted, threshold = (
        Resemblance.fit(References.restored(references), None, plain, neighbours=1),
        content["threshold"],
    )
    agrees = (fitted.held_out < threshold) == (fitted.shares <= _FLAGGED)
    held_out, shares = (
        torch.cat([values[agrees], values.new_tensor([stored])]).sort().values
        for values, stored in ((fitted.held_out, threshold), (fitted.shares, _FLAGGED))
    )
    resemblance = {"neighbours": 1, "trust": fitted.trust, "held_out": held_out, "shares": shares}
    classifier = {
        "landmarks": ridge["landmarks"],
        "weights": ridge["weights"],
        "factors": torch.ones(len(fitted.trust)),
    }
    return content | {
        "references": references,
        "ridge": classifier | {"space": asdict(space)},
        "resemblance": resemblance | {"space": asdict(plain)},
    }
