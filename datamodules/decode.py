"""The one way from a picture to pixels: upright, 8-bit, opaque, sRGB and square."""

import io
import math
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache

import numpy as np
from PIL import Image, ImageCms

from datamodules.image_files import Size, in_8_bits, orientation, read_image
from datamodules.pictures import Photo, Picture, digests
from datamodules.system.cache import Table
from datamodules.system.errors import UserError
from datamodules.system.listing import listing
from datamodules.system.parallel import parallel_map

VERSION = 2  # raise it when decoding changes a pixel, so that nothing is served from an older cache
MAX_SIZE = 1024
FITS = ("crop", "stretch", "pad")
_UPRIGHT = {  # by EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class UnreadableImages(UserError):
    def __init__(self, problems: dict[Picture, str]) -> None:
        self.problems = problems
        listed = listing([f"{picture}: {cause}" for picture, cause in problems.items()])
        super().__init__(f"{len(problems):,} of the images cannot be read. Replace or remove them:{listed}")


def decode(picture: Picture, size: int, fit: str = "crop") -> np.ndarray:
    """uint8 [size, size, 3]. `fit` makes it square: crop the centre, stretch, or pad with the border's colour."""
    if isinstance(picture, Photo):
        return square(_cropped(picture, size), size, fit)
    raw = picture.album[picture.position]
    if isinstance(raw, np.ndarray):
        return raw if raw.shape == (size, size, 3) else square(Image.fromarray(raw), size, fit)
    return square(raw if isinstance(raw, Image.Image) else read_image(raw, lambda own: size / min(own))[0], size, fit)


def decode_all(pictures: Sequence[Picture], size: int, fit: str, description: str = "Decoding") -> Iterator[np.ndarray]:
    """Every picture's pixels, on all cores. Stops yielding at a bad file, reads on, and then names them all."""
    if not 8 <= size <= MAX_SIZE:
        raise UserError(f"The image size must be from 8 to {MAX_SIZE} pixels, not {size}.")
    if fit not in FITS:
        raise UserError(f"data.fit must be one of {', '.join(FITS)}, not {fit!r}.")
    problems = {}
    results = _attempts(lambda picture: decode(picture, size, fit), pictures, description)
    for result, picture in zip(results, pictures, strict=True):
        if isinstance(result, str):
            problems[picture] = result
        elif not problems:
            yield result
    if problems:
        raise UnreadableImages(problems)


def made_once(
    kind: str, make: Callable[[Picture], bytes], pictures: Sequence[Picture], description: str
) -> list[bytes]:
    """What `make` gives for each picture, cached by its content. That of an unreadable one is empty."""
    table, keys = Table(f"{kind}-{VERSION}"), digests(pictures)
    known = table.get(keys)
    missing = {key: picture for key, picture in zip(keys, pictures, strict=True) if key not in known}
    found = _attempts(make, list(missing.values()), description)
    table.put(fresh := {key: each for each, key in zip(found, missing, strict=True) if isinstance(each, bytes)})
    known |= fresh
    return [known.get(key, b"") for key in keys]


def _attempts[T](read: Callable[[Picture], T], pictures: Sequence[Picture], description: str) -> Iterator[T | str]:
    """For each picture what `read` gives, or why it cannot be read."""

    def attempt(picture: Picture) -> T | str:
        try:
            return read(picture)
        except (OSError, ValueError) as error:
            return str(error)

    return parallel_map(attempt, pictures, description)


def _cropped(photo: Photo, size: int) -> Image.Image:
    """The part in its box or above its banner, read at the smallest scale that still gives `size`."""

    def least_scale(own: Size) -> float:
        left, top, right, bottom = photo.box or (0, 0, own[0], own[1] - photo.banner)
        return size / max(1, min(right - left, bottom - top))

    image, (width, height) = read_image(photo.path, least_scale)
    shrink = image.width / width
    if photo.box:
        left, top, right, bottom = photo.box
        return image.crop(
            (max(0, left) * shrink, max(0, top) * shrink, min(width, right) * shrink, min(height, bottom) * shrink)
        )
    rows = max(1, math.floor((height - photo.banner) * shrink))  # rounded down, since a reduced row may be part banner
    return image.crop((0, 0, image.width, rows)) if photo.banner else image


def square(image: Image.Image, size: int, fit: str) -> np.ndarray:
    """As `decode`, for an open image."""
    image.load()  # a TIFF turns itself upright here
    profile, turn = image.info.get("icc_profile"), _UPRIGHT.get(orientation(image))
    image = _opaque_8bit(image) if turn is None else _opaque_8bit(image).transpose(turn)
    width, height = image.size
    if fit == "crop":
        side = min(width, height)
        left, top = (width - side) / 2, (height - side) / 2
        image = image.resize((size, size), box=(left, top, left + side, top + side), reducing_gap=3)
    else:
        scale = size / max(width, height)
        target = (size, size) if fit == "stretch" else (max(1, round(width * scale)), max(1, round(height * scale)))
        image = image.resize(target, reducing_gap=3)
    # Colour management comes after resizing, where there are few pixels to convert.
    transform = _to_srgb(profile, image.mode) if profile else None
    pixels = np.asarray(transform.apply(image) if transform else image.convert("RGB"))
    return pixels if pixels.shape[:2] == (size, size) else _padded(pixels, size)


def _opaque_8bit(image: Image.Image) -> Image.Image:
    """Mode L, RGB or CMYK; anything transparent is laid on white."""
    if image.mode.startswith(("I", "F")):
        return Image.fromarray(in_8_bits(np.asarray(image)))
    if image.has_transparency_data:
        image = image.convert("RGBA")
        background = Image.new("RGB", image.size, "white")
        background.paste(image, mask=image)
        return background
    return image if image.mode in ("L", "RGB", "CMYK") else image.convert("RGB")


@lru_cache(maxsize=32)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None for a profile that is broken or made for another mode, which viewers ignore too."""
    try:
        return ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB")
    except ImageCms.PyCMSError:
        return None


def _padded(pixels: np.ndarray, size: int) -> np.ndarray:
    border = np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])
    square = np.full((size, size, 3), np.median(border, axis=0).round(), np.uint8)
    height, width = pixels.shape[:2]
    top, left = (size - height) // 2, (size - width) // 2
    square[top : top + height, left : left + width] = pixels
    return square
