"""A small picture of each photo's subject, by which its copies are known."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from datamodules.decode import made_once, square
from datamodules.image_files import read_image
from datamodules.pictures import Picture

SIDE = 32
FINGERPRINT = np.dtype(
    [
        ("subject", np.uint8, (3, SIDE, SIDE)),
        ("extent", np.float32, 2),  # the subject's height and width, as shares of the photo's
        ("pixels", np.int64),  # of the file; 0 where there is no fingerprint
    ]
)
_LOOK = 128  # pixels, at which the subject is looked for
_REACH = 2.3  # standard deviations of the edges' places. A photo with edges all over is then its own subject.
_LEAST_EXTENT = 1 / 8


def fingerprints(photos: Sequence[Picture]) -> np.ndarray:
    """[N] of `FINGERPRINT`, cached by content. That of an unreadable photo is all zero."""
    found = made_once("fingerprints", _fingerprint, photos, "Looking for copies")
    return np.frombuffer(b"".join(each or bytes(FINGERPRINT.itemsize) for each in found), FINGERPRINT)


def _fingerprint(photo: Picture) -> bytes:
    """Cut to where the edges are, so that two specimens on one plain background differ in all of it."""
    image, (width, height) = read_image(str(photo), lambda size: _LOOK / min(size))
    pixels = square(image, min(_LOOK, max(SIDE, *image.size)), "stretch")
    light = pixels[..., 1].astype(np.float32) + pixels[..., 0] + pixels[..., 2]
    edges = (light[1:, 1:] - light[:-1, :-1]) ** 2 + (light[1:, :-1] - light[:-1, 1:]) ** 2
    (top, bottom), (left, right) = spans = np.array([_span(edges.sum(axis=across)) for across in (1, 0)])
    box = tuple(len(pixels) * each for each in (left, top, right, bottom))
    subject = np.asarray(Image.fromarray(pixels).resize((SIDE, SIDE), box=box)).transpose(2, 0, 1)
    return np.array((subject, spans[:, 1] - spans[:, 0], width * height), FINGERPRINT).tobytes()


def _span(weights: np.ndarray) -> tuple[float, float]:
    places, weights = np.arange(1, len(weights) + 1) / (len(weights) + 1), weights + 1e-3
    centre = weights @ places / weights.sum()
    reach = max(_REACH * (weights @ (places - centre) ** 2 / weights.sum()) ** 0.5, _LEAST_EXTENT / 2)
    return max(0.0, centre - reach), min(1.0, centre + reach)
