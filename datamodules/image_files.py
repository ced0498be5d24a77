"""Reading an image file as a viewer would: by Pillow or, where that refuses it or would lose something, by libvips."""

import io
import math
import os
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError
from pillow_heif import register_heif_opener

MAX_PIXELS = 260_000_000  # above the 200 megapixels of the largest phone sensors
Source = str | bytes  # a path, or a file's content
Size = tuple[int, int]  # width, height

_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "HEIF", "PPM", "JPEG2000")
_STREAMED = {b"\xff\xd8\xff": "jpeg", b"\x89PNG": "png"} | dict.fromkeys((b"II*", b"MM\0*", b"II+", b"MM\0+"), "tiff")
_STREAMED_FROM, _STREAMED_TO = 16_000_000, 4_000_000  # pixels
_MOST_MISSING = 0.05  # of a JPEG's area. Camera traps often leave out the last few bytes.
_WHITES = (255, 1023, 4095, 16383, 65535, 2**31)  # sensors of 10 to 14 bits write their values into 16 unscaled
_TOO_LARGE = f"larger than the limit of {MAX_PIXELS // 10**6} megapixels; scale it down"

register_heif_opener()
Image.MAX_IMAGE_PIXELS = MAX_PIXELS


class Unreadable(ValueError):
    """Its message is the cause, to follow the file's name."""


def read_image(source: Source, least_scale: Callable[[Size], float]) -> tuple[Image.Image, Size]:
    """The image, and its size in the file. It may be reduced, but not below `least_scale` of that size."""
    try:
        with _opened(source) as image:
            if math.prod(size := image.size) > MAX_PIXELS:
                raise Image.DecompressionBombError
            if not _is_beyond_pillow(image):
                image.draft(None, [math.ceil(side * least_scale(size)) for side in size])
                image.load()
                return image, size
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise Unreadable(_TOO_LARGE) from None
    except Exception as error:  # Pillow's plugins share no kind of error
        if isinstance(error, MemoryError):
            raise
        if not _streamed_format(source):
            if isinstance(error, UnidentifiedImageError):
                raise Unreadable("not an image that can be read (empty, or another kind of file)") from None
            raise Unreadable(getattr(error, "strerror", None) or str(error).strip()) from None
    return _streamed(source)


def is_image(path: str) -> bool:
    """By its first bytes."""
    try:
        _opened(path).close()
    except Exception:
        return _streamed_format(path) is not None
    return True


def orientation(image: Image.Image) -> int:
    """EXIF's, from 1 to 8. No other field is looked at, and metadata that is broken counts as none."""
    try:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:
        return 1


def in_8_bits(values: np.ndarray) -> np.ndarray:
    """Files of more bits rarely say what white is: it is the smallest usual range that holds their values."""
    if values.dtype == np.uint8:
        return values
    whites = (1, *_WHITES) if values.dtype.kind == "f" else _WHITES
    values = np.nan_to_num(values.astype(np.float32), nan=0, posinf=0, neginf=0)
    # Processing, such as sharpening, overshoots white a little.
    brightest = values.max() / (1.1 if whites[0] == 1 else 1)
    white = next((limit for limit in whites if brightest <= limit), brightest)
    return (values * (255 / white)).round().clip(0, 255).astype(np.uint8)


def _opened(source: Source) -> Any:
    return Image.open(io.BytesIO(source) if isinstance(source, bytes) else source, formats=_FORMATS)


def _is_beyond_pillow(image: Any) -> bool:
    """Pillow holds a whole picture in memory, keeps only the top byte of deep colour, and ignores a deep negative."""
    if image.format not in ("PNG", "TIFF"):
        return False
    if image.format == "TIFF" and image.tag_v2.get(ExifTags.Base.BitsPerSample) == (12,):
        return False  # which libvips does not read
    deep = any(";16" in str(tile.args) for tile in image.tile) or image.mode.startswith(("I", "F"))
    return deep or image.width * image.height > _STREAMED_FROM


def _streamed_format(source: Source) -> str | None:
    if isinstance(source, str):
        try:
            with open(source, "rb") as file:
                source = file.read(4)
        except OSError:
            return None
    return next((name for start, name in _STREAMED.items() if source.startswith(start)), None)


def _streamed(source: Source) -> tuple[Image.Image, Size]:
    """Shrunk as it is read, so that a large scan takes little memory."""
    os.environ.setdefault("VIPS_WARNING", "0")
    import pyvips  # few photos need it

    pyvips.cache_set_max(0)  # it would answer for a changed file from memory
    kind = _streamed_format(source)
    try:
        if isinstance(source, bytes):
            stream = pyvips.Source.new_from_memory(source)
        else:
            with open(source, "rb") as opened:  # libvips takes only names that are UTF-8
                stream = pyvips.Source.new_from_descriptor(opened.fileno())
        load = getattr(pyvips.Image, f"{kind}load_source")
        file = load(stream, access="sequential", fail_on="none" if kind == "jpeg" else "error")
        if math.prod(size := (file.width, file.height)) > MAX_PIXELS:
            raise Unreadable(_TOO_LARGE)
        cmyk = file.interpretation == "cmyk"
        if file.bands > 4 + cmyk:
            raise Unreadable(f"has {file.bands} bands, and does not say which are red, green and blue; export those")
        if file.hasalpha():
            file = file.flatten(background={"uchar": 255, "ushort": 65535}.get(file.format, 1))
        if (factor := min(math.isqrt(math.prod(size) // _STREAMED_TO), *size)) > 1:
            file = file.shrink(factor, factor)
        values = in_8_bits(file.numpy()).reshape(file.height, file.width, file.bands)
        if kind == "jpeg" and _missing_share(values) > _MOST_MISSING:
            raise pyvips.Error("truncated")
    except pyvips.Error:
        raise Unreadable(f"a {str(kind).upper()} file that is cut short or damaged") from None
    mode = "CMYK" if cmyk else "RGB" if file.bands > 2 else "L"
    image = Image.frombytes(mode, (file.width, file.height), values[..., : len(mode)].tobytes())
    metadata = {name: file.get(name) for name in ("orientation", "icc-profile-data") if file.get_typeof(name)}
    image.getexif()[ExifTags.Base.Orientation] = metadata.get("orientation", 1)
    image.info["icc_profile"] = metadata.get("icc-profile-data")
    return image, size


def _missing_share(values: np.ndarray) -> float:
    """From where a JPEG's data ends, the decoder leaves the picture mid-grey."""
    grey = ((values == 127) | (values == 128)).all(axis=2)
    return grey[np.logical_and.accumulate(grey[::-1, -1])[::-1]].sum() / grey.size
