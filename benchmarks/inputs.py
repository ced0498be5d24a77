"""Generated inputs. No torch is imported here, because a child process starts with its parent's peak memory."""

from pathlib import Path

import numpy as np
from PIL import Image

from datamodules.sources.demo import Shells


def labelled_images(classes: int, each: int, size: int) -> list[tuple[Image.Image, int]]:
    rng = np.random.default_rng(0)
    return [
        (Image.fromarray(rng.integers(256, size=(size, size, 3), dtype=np.uint8)), index // each)
        for index in range(classes * each)
    ]


def photo_folder(root: Path, classes: int, each: int, size: tuple[int, int]) -> Path:
    """JPEGs of shells. Large ones get a sensor's grain, which is most of what a decoder has to do."""
    shells, rng = Shells(32), np.random.default_rng(0)
    grain = rng.integers(8, size=(size[1], size[0], 3), dtype=np.uint8)
    for index in range(classes * each):
        (folder := root / f"class {index // each}").mkdir(parents=True, exist_ok=True)
        pixels = np.asarray(Image.fromarray(shells[index]).resize(size)).clip(max=247) + grain
        Image.fromarray(pixels).save(folder / f"{index}.jpg", quality=90)
    return root
