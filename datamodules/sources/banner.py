"""The copyright banner under Aircraft's photos, which some copies of the dataset have lost and others have not."""

from collections import Counter
from contextlib import suppress

import numpy as np
from PIL import Image

from datamodules.pictures import Photo, Splits, flatten
from datamodules.sources.folders import pooled

_HEIGHT = 20  # rows, as the dataset's authors give it
_FULL_WIDTH = 600  # pixels; a narrower photo has been scaled down, and its banner with it
_SAMPLE = 30  # photos
_AGREEING = 1 / 3  # of the sample
_STEP = 24  # of 255 levels


def without_banner(splits: Splits) -> Splits:
    """A banner shows as an edge across the whole width, at the same row in many photos. No scenery does that."""
    # The originals are JPEG files. The PNG files that go round are FRN's, which are cropped to the aircraft.
    photos = [each.path for each in flatten(pooled(splits)) if isinstance(each, Photo)]
    jpegs = [path for path in photos if path.lower().endswith((".jpg", ".jpeg"))]
    sample = jpegs[:: max(1, len(jpegs) // _SAMPLE)]
    votes: Counter[int] = Counter()
    widest = 0
    for path in sample:
        # Decoding names the bad files, all at once.
        with suppress(OSError, ValueError, Image.DecompressionBombError), Image.open(path) as image:
            votes.update(_edges(image))
            widest = max(widest, image.width)
    heights = [height for height, count in votes.items() if count >= _AGREEING * len(sample)]
    if not heights:
        return splits
    rows = _HEIGHT if widest >= _FULL_WIDTH else max(heights)
    return {
        split: {
            name: [each._replace(banner=rows) if isinstance(each, Photo) else each for each in pictures]
            for name, pictures in classes.items()
        }
        for split, classes in splits.items()
    }


def _edges(image: Image.Image) -> list[int]:
    """The heights above the bottom, up to a banner's, at which most columns change sharply."""
    bottom = image.crop((0, max(0, image.height - 3 * _HEIGHT), image.width, image.height))
    upwards = np.asarray(bottom.convert("RGB"), np.int16)[::-1]
    steps = np.median(np.abs(np.diff(upwards, axis=0)).max(axis=2), axis=1)
    return (1 + np.flatnonzero(steps[:_HEIGHT] > np.median(steps) + _STEP)).tolist()
