"""The twelve benchmarks: for each, its classes, its source and any layout of its own."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from datamodules.pictures import Splits
from datamodules.sources import originals
from datamodules.sources.archives import cifar_batches
from datamodules.sources.download import Link

Layout = Callable[[Path], Iterator[Splits]]


@dataclass(frozen=True)
class Benchmark:
    """Its classes are in splits/NAME.json, unless `sizes` says how many each split has."""

    links: tuple[Link, ...] = ()
    elsewhere: str = ""  # where to get it, when it has no link that works without signing in
    layout: Layout | None = None  # tried before the layouts that all benchmarks share
    sizes: dict[str, int] | None = None
    training_images_only: bool = False  # of a dataset that was published with every class in both train/ and test/
    per_class: int | None = None  # only the first so many images
    boxed: bool = False  # the original download has bounding boxes, to which the images are cropped
    banner: bool = False  # the original photos have a copyright banner
    tiny: bool = False  # 32 px: tells CIFAR's archives from ImageNet's when their classes are only numbered

    @property
    def source(self) -> str:
        return self.elsewhere or " and ".join(link.url for link in self.links)


_ZENODO = "https://zenodo.org/record/7978538/files"
_INAT = "https://ml-inat-competition-datasets.s3.amazonaws.com/2017"
_CIFAR = Benchmark(
    (Link("https://www.cs.toronto.edu/~kriz/cifar-100-python.tar.gz", "eb9058c3a382ffc7106e4002c42a8d85"),),
    layout=cifar_batches,
    tiny=True,
)
_INAT_LINKS = (
    Link(f"{_INAT}/train_val_images.tar.gz", "7c784ea5e424efaec655bd392f87301f", 186 * 10**9),
    Link(f"{_INAT}/train_2017_bboxes.zip", "761c954e69bf23d87c5d0d0c68d79bd5"),
)

BENCHMARKS = {
    "cifar_fs": _CIFAR,
    "fc100": _CIFAR,
    "mini_imagenet": Benchmark(
        tuple(Link(f"{_ZENODO}/mini-imagenet-cache-{split}.pkl") for split in ("train", "validation", "test"))
    ),
    "tiered_imagenet": Benchmark(
        tuple(
            Link(f"{_ZENODO}/tiered-imagenet-{split}_{part}.pkl")
            for split in ("train", "val", "test")
            for part in ("images_png", "labels")
        )
    ),
    "cub": Benchmark(
        (
            Link(
                "https://data.caltech.edu/records/65de6-vp158/files/CUB_200_2011.tgz?download=1",
                "97eceeb196236b17998738112f37df78",
            ),
        ),
        layout=originals.cub,
        boxed=True,
    ),
    "aircraft": Benchmark(
        (
            Link(
                "https://www.robots.ox.ac.uk/~vgg/data/fgvc-aircraft/archives/fgvc-aircraft-2013b.tar.gz",
                "d4acdd33327262359767eeaa97a4f732",
            ),
        ),
        layout=originals.aircraft,
        boxed=True,
        banner=True,
    ),
    "meta_inat": Benchmark(_INAT_LINKS, layout=originals.inaturalist),
    "tiered_meta_inat": Benchmark(_INAT_LINKS, layout=originals.inaturalist, sizes={"train": 781, "test": 354}),
    "places365": Benchmark(
        (Link("https://data.csail.mit.edu/places/places365/places365standard_easyformat.tar"),),
        layout=originals.places_by_letter,
        training_images_only=True,
        per_class=200,
    ),
    "stanford_cars": Benchmark(
        elsewhere="Kaggle (jessicali9530/stanford-cars-dataset), with the devkit; the original links are dead",
        layout=originals.cars,
        training_images_only=True,
    ),
    "crop_disease": Benchmark(
        (
            Link(
                "https://data.mendeley.com/public-files/datasets/tywbtsjrjv/files/d5652a28-c1d8-4b76-97f3-72fb80f94efc/file_downloaded"
            ),
        ),
        training_images_only=True,
    ),
    "eurosat": Benchmark(
        (
            Link(
                "https://huggingface.co/datasets/torchgeo/eurosat/resolve/c877bcd43f099cd0196738f714544e355477f3fd/EuroSAT.zip",
                "c8fa014336c82ac7804f0398fcb19387",
            ),
        )
    ),
}
