"""`python -m benchmarks.scale`: packing and training on ten times CIFAR, in tiered-ImageNet's layout."""

import io
import pickle
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.commands import measure
from datamodules.sources.demo import Shells
from datamodules.sources.standard import Standard
from datamodules.system.outputs import table

_EACH = 987  # images a class
# A narrow network, so that the figures are those of the data.
_SETTINGS = (
    "data=tiered_imagenet data.root=. data.image_size=32 model.hidden=4 model.views=1 "
    "pretrain.steps=200 pretrain.validations=1 episodic.steps=0 episodes=100"
)


def write_archives(folder: Path) -> None:
    shells, encoded = Shells(32), []
    for index in range(_EACH):
        Image.fromarray(shells[index]).save(file := io.BytesIO(), "PNG")
        encoded.append(file.getvalue())
    for split, classes in Standard.named("tiered_imagenet").sizes.items():
        labels = np.repeat(np.arange(classes), _EACH)
        images = [np.frombuffer(each, np.uint8) for each in encoded * classes]
        for name, content in (("images_png", images), ("labels", {"label_specific": labels})):
            with (folder / f"{split}_{name}.pkl").open("wb") as output:
                pickle.dump(content, output)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        with ProcessPoolExecutor(1) as apart:  # or its memory would count in the commands' peak
            apart.submit(write_archives, Path(scratch)).result()
        command = ["-m", "metalab", "train", *_SETTINGS.split()]
        rows = [[name, *measure(command, Path(scratch))] for name in ("first run, which packs", "second run")]
    print(table(["600,096 images", "seconds", "peak GiB", "exit code"], rows))


if __name__ == "__main__":
    main()
