"""How many edited copies are found, and how quickly: `python -m benchmarks.copies PHOTOS [EDITED]`.

The first `EDITED` photos, in a random order, each get one copy. The cache starts empty.
"""

import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance

from datamodules.copies import copy_pairs, joined
from datamodules.episodes import generator
from datamodules.fingerprints import fingerprints
from datamodules.pictures import Photo, flatten, labels_of
from datamodules.sources.folders import pooled, read_tree
from datamodules.system.outputs import table


def _cropped(*margins: float) -> Callable[[Image.Image], Image.Image]:
    left, top, right, bottom = margins
    return lambda image: image.crop(tuple(np.array([left, top, 1 - right, 1 - bottom]) * (image.size * 2)))


EDITS: dict[str, Callable[[Image.Image], Image.Image]] = {
    "saved again": lambda image: image,
    "half the size": lambda image: image.reduce(2),
    "30% brighter": lambda image: ImageEnhance.Brightness(image).enhance(1.3),
    "8% off each side": _cropped(0.08, 0.08, 0.08, 0.08),
    "10% off two sides": _cropped(0.1, 0.1, 0, 0),
}


def main(root: str, edited: int = 500) -> None:
    classes = pooled(read_tree(Path(root)))
    photos, labels = flatten(classes), labels_of(classes)
    originals = generator(0, "copies").permutation(len(photos))[:edited]
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["METALAB_CACHE"] = scratch
        copies = [Photo(f"{scratch}/{at}.jpg") for at in range(len(originals))]
        for at, (original, copy) in enumerate(zip(originals, copies, strict=True)):
            with Image.open(str(photos[original])) as image:
                list(EDITS.values())[at % len(EDITS)](image.convert("RGB")).save(copy.path, quality=75)
        began = time.perf_counter()
        prints = fingerprints([*photos, *copies])
        read = time.perf_counter()
        sets = joined(len(prints), [copy_pairs(prints, np.concatenate([labels, labels[originals]]))])
        ended = time.perf_counter()
    found = sets[originals] == sets[len(photos) :]
    print(table(["edit", "found"], ([name, f"{found[at :: len(EDITS)].mean():.0%}"] for at, name in enumerate(EDITS))))
    print(f"{len(photos) - len({*sets[: len(photos)]}):,} of the folder's own {len(photos):,} photos are copies.")
    print(f"{read - began:.1f} s to read the photos, and {ended - read:.1f} s to compare them.")


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
