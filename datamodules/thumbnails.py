"""Small pictures of photos, for pages. They are made from the pixels alone, so none tells where it was taken."""

import io
from collections.abc import Sequence

from PIL import Image

from datamodules.decode import decode, made_once
from datamodules.pictures import Picture

_SIDE = 192


def thumbnails(pictures: Sequence[Picture]) -> list[bytes]:
    """Square WebP files, padded as an identifier sees them. That of an unreadable photo is empty."""
    return made_once("thumbnails", _thumbnail, pictures, "Making thumbnails")


def _thumbnail(picture: Picture) -> bytes:
    Image.fromarray(decode(picture, _SIDE, "pad")).save(file := io.BytesIO(), "WEBP", quality=60, method=1)
    return file.getvalue()
