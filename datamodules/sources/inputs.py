"""Unlabelled images as a program hands them over: paths, or open Pillow images."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

from PIL import Image

from datamodules.image_files import orientation
from datamodules.pictures import Member, Picture
from datamodules.sources.folders import photos_at
from datamodules.system.errors import UserError

Input = str | Path | Image.Image


class _OpenImage:
    name = "image"

    def __init__(self, image: Image.Image) -> None:
        self.image = image
        content = hashlib.sha256(image.tobytes())
        # The orientation, the colour profile and transparency are in `info`, and change what is decoded.
        content.update(repr((image.mode, image.size, image.getpalette(), image.info, orientation(image))).encode())
        self.digest = content.digest()[:16]

    def __getitem__(self, index: int) -> Image.Image:
        return self.image


def pictures_in(images: Input | Iterable[Input]) -> list[Picture]:
    """A folder stands for its photos. An open image is named after its place in the list, as `image[2]`."""
    pictures: list[Picture] = []
    for place, each in enumerate([images] if isinstance(images, Input) else images):
        if not isinstance(each, Input):
            raise UserError(f"An image must be a path or a Pillow image, not {type(each).__name__}.")
        pictures += [Member(_OpenImage(each), place)] if isinstance(each, Image.Image) else photos_at(each)
    if not pictures:
        raise UserError("The list of images is empty. Give at least one path or Pillow image.")
    return pictures
