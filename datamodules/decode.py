"""The one way from a picture to pixels: upright, 8-bit, opaque, sRGB and square."""

import io
import math
from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np
from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError
from pillow_heif import register_heif_opener

from datamodules.pictures import Box, Photo, Picture
from datamodules.system.errors import UserError
from datamodules.system.listing import listing
from datamodules.system.parallel import parallel_map

MAX_PIXELS = 260_000_000  # above the 200 megapixels of the largest phone sensors
MAX_SIZE = 1024
FITS = ("crop", "stretch", "pad")
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "HEIF", "PPM")

register_heif_opener()
Image.MAX_IMAGE_PIXELS = MAX_PIXELS


class UnreadableImages(UserError):
    def __init__(self, problems: dict[Picture, str]) -> None:
        self.problems = problems
        listed = listing([f"{picture}: {cause}" for picture, cause in problems.items()])
        super().__init__(f"{len(problems):,} of the images cannot be read. Replace or remove them:{listed}")


def decode(picture: Picture, size: int, fit: str = "crop") -> np.ndarray:
    """uint8 [size, size, 3]. `fit` makes it square: crop the centre, stretch, or pad with the border's colour."""
    source: str | io.BytesIO
    if isinstance(picture, Photo):
        source, box, banner = picture
    else:
        raw, box, banner = picture.album[picture.position], None, 0
        if isinstance(raw, np.ndarray):
            return raw if raw.shape == (size, size, 3) else _square(Image.fromarray(raw), size, fit)
        if isinstance(raw, Image.Image):
            return _square(raw.copy(), size, fit)
        source = io.BytesIO(raw)
    with Image.open(source, formats=_FORMATS) as image:
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        return _square(_reduced(image, size, box, banner), size, fit)


def decode_all(pictures: Sequence[Picture], size: int, fit: str, description: str = "Decoding") -> Iterator[np.ndarray]:
    """Every picture's pixels, on all cores. Stops yielding at a bad file, reads on, and then names them all."""
    if not 8 <= size <= MAX_SIZE:
        raise UserError(f"The image size must be from 8 to {MAX_SIZE} pixels, not {size}.")
    if fit not in FITS:
        raise UserError(f"data.fit must be one of {', '.join(FITS)}, not {fit!r}.")

    def attempt(picture: Picture) -> np.ndarray | str:
        try:
            return decode(picture, size, fit)
        except (Image.DecompressionBombError, Image.DecompressionBombWarning):
            return f"larger than the limit of {MAX_PIXELS // 10**6} megapixels; scale it down"
        except UnidentifiedImageError:
            return "not an image (empty, or another kind of file under an image's name)"
        except (OSError, ValueError, SyntaxError, EOFError, RuntimeError) as error:  # each Pillow plugin has its own
            return getattr(error, "strerror", None) or str(error).strip()

    problems = {}
    for result, picture in zip(parallel_map(attempt, pictures, description), pictures, strict=True):
        if isinstance(result, str):
            problems[picture] = result
        elif not problems:
            yield result
    if problems:
        raise UnreadableImages(problems)


def _reduced(image: Image.Image, size: int, box: Box | None, banner: int) -> Image.Image:
    """The part in `box` or above the banner, with a JPEG decoded at the smallest scale that still gives `size`."""
    width, height = image.size
    left, top, right, bottom = box or (0, 0, width, height - banner)
    scale = size / max(1, min(right - left, bottom - top))
    image.draft(None, (math.ceil(width * scale), math.ceil(height * scale)))
    shrink = image.width / width
    if box is None:  # rounded down, since a reduced row may be part banner
        return image.crop((0, 0, image.width, max(1, math.floor(bottom * shrink)))) if banner else image
    return image.crop(
        (max(0, left) * shrink, max(0, top) * shrink, min(width, right) * shrink, min(height, bottom) * shrink)
    )


def _square(image: Image.Image, size: int, fit: str) -> np.ndarray:
    ImageOps.exif_transpose(image, in_place=True)
    profile = image.info.get("icc_profile")
    image = _opaque_8bit(image)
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
        values = np.asarray(image, np.float32)
        # 32-bit files do not say what white is: take the smallest usual range that holds the values.
        ranges = (1, 255, 65535, 2**31) if image.mode == "F" else (65535, 2**31)
        white = next((limit for limit in ranges if values.max() <= limit), values.max())
        return Image.fromarray((values * (255 / white)).round().clip(0, 255).astype(np.uint8))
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
