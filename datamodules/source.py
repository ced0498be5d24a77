"""A dataset by name: its classes for training, and those on which a trained model may be scored."""

import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from datamodules.episodes import Shape
from datamodules.pictures import SPLITS, Classes, Photo, Splits, flatten
from datamodules.seen import Seen, photo_digests
from datamodules.sources.banner import without_banner
from datamodules.sources.benchmarks import BENCHMARKS
from datamodules.sources.demo import demo_splits
from datamodules.sources.folders import as_text, pooled
from datamodules.sources.nesting import LAYOUTS
from datamodules.sources.own import read_folder, split_classes
from datamodules.sources.standard import UNNAMED, Standard
from datamodules.system.errors import UserError, first_few, note

_USUAL: dict[str, dict[str, Any]] = {
    **{name: {"image_size": 32} for name in ("demo", "cifar_fs", "fc100")},
    **{name: {"fit": "stretch"} for name in ("aircraft", "meta_inat", "tiered_meta_inat")},
    "cub": {"fit": "stretch", "split": "chen"},
}


@dataclass(frozen=True)
class DataSource:
    name: str = "demo"  # demo, folder or a benchmark
    root: str | None = None
    image_size: int = 84
    fit: str = "crop"
    split: str | None = None  # which one, for a benchmark with several
    boxes: bool = True  # crop to the bounding boxes, where the dataset has them
    large_download: bool = False  # consent to a download of 50 GB or more
    labels: str | None = None  # this and the next are for a folder: see `PhotoFolder`
    layout: str = LAYOUTS[0]

    def __post_init__(self) -> None:
        if self.name not in ("demo", "folder", *BENCHMARKS):
            raise UserError(f"There is no dataset called {self.name!r}. Choose demo, folder, {', '.join(BENCHMARKS)}.")

    @classmethod
    def named(cls, name: str, root: str | Path | None = None, **options: Any) -> "DataSource":
        """At the size, and in the split, in which the field uses it, unless `options` say otherwise."""
        paths: dict[str, Any] = {"root": root, "labels": options.get("labels")}
        paths = {key: os.path.expanduser(path) if path else None for key, path in paths.items()}
        return cls(name, **_USUAL.get(name, {}) | options | paths)

    @property
    def recorded(self) -> dict[str, Any]:
        """Its settings, which hold from any working folder."""
        paths = {"root": self.root, "labels": self.labels}
        return asdict(self) | {key: os.path.abspath(path) for key, path in paths.items() if path}

    @property
    def facts(self) -> dict[str, Any]:
        """What a result calls it."""
        folder = {"photo_folder": as_text(Path(self.root or "").resolve().name)} if self.name == "folder" else {}
        return {"dataset": self.name, **folder} | ({"class_split": self.split} if self.split else {})

    @property
    def standard(self) -> Standard | None:
        return Standard.named(self.name, self.split) if self.name in BENCHMARKS else None

    def read(self) -> Splits:
        """The splits that the source itself has."""
        if self.name == "demo" and self.root:
            raise UserError(
                "data.root is set, but the data is the generated demo. Add data=folder, or the benchmark's name."
            )
        if self.name == "folder":
            return read_folder(self.root, self.labels, self.layout)
        if not (standard := self.standard):
            return demo_splits(self.image_size)
        splits = standard.read(self.root, self.large_download)
        if not self.boxes:
            for classes in splits.values():
                for name, pictures in classes.items():
                    classes[name] = [Photo(each.path) if isinstance(each, Photo) else each for each in pictures]
        if self.cropping(pooled(splits)).get("boxes", True):
            return splits
        cause = "data.boxes=false" if not self.boxes else f"this copy of {self.name} has no bounding boxes"
        note(
            f"The images are not cropped here, because {cause}. Unless they already were, the accuracy cannot be "
            "compared with figures on cropped images. The original download has the boxes."
        )
        return without_banner(splits) if standard.benchmark.banner else splits

    def cropping(self, classes: Classes) -> dict[str, bool]:
        """For a result to record, where the benchmark has bounding boxes: whether these images are cropped to them."""
        if self.name not in BENCHMARKS or not BENCHMARKS[self.name].boxed:
            return {}
        return {"boxes": any(isinstance(each, Photo) and each.box is not None for each in flatten(classes))}

    def for_training(self, shape: Shape, seed: int) -> Splits:
        """Train, val and test, which share no class."""
        if (standard := self.standard) and "train" not in standard.sizes:
            raise UserError(f"{self.name} has test classes only. Train on other data, then evaluate on this.")
        return split_classes(self.read(), shape, seed)

    def names(self, splits: Splits) -> dict[str, list[str]]:
        """What a run records. Where an archive only numbers its classes, the benchmark says what they are."""
        names = {split: list(classes) for split, classes in splits.items()}
        return standard.classes if (standard := self.standard) and names["train"][0].startswith(UNNAMED) else names

    def photos(self, classes: Classes) -> list[bytes]:
        """What a run records, to know these classes again under other names."""
        return photo_digests(classes, sample=self.name != "folder")

    def for_scoring(self, split: str, shape: Shape, seed: int, recorded: Seen | None = None) -> tuple[str, Classes]:
        """The split's name and classes. A folder gives all its classes, unless it is the one that `recorded` splits."""
        if split not in SPLITS:
            raise UserError(f"split must be one of {', '.join(SPLITS)}, not {split!r}.")
        found = self.read()
        if self.name == "folder":
            return (recorded or Seen()).split_of(pooled(found), split)
        if split not in found and "train" not in found:
            raise UserError(f"{self.name} has test classes only. Use split=test.")
        return split, (found if split == "test" else split_classes(found, shape, seed))[split]

    def familiar(self, classes: Classes, split: str, seen: Seen) -> list[str]:
        """The split's classes that are not new to the model. Its validation classes stay available for split=val."""
        barred = ("train",) if split == "val" else ("train", "val")
        if (standard := self.standard) and next(iter(classes)).startswith(UNNAMED):
            classes = {name: [] for name in standard.classes.get(split, ())}
        found = {name for each in barred for name in seen.among(classes, each, benchmark=standard is not None)}
        return [name for name in classes if name in found]

    def unseen(self, classes: Classes, split: str, seen: Seen) -> Classes:
        """Without the classes that trained or selected a model: recognising those is not few-shot learning."""
        remedy = "Use other data, or keep_trained_classes=true for a figure that is not few-shot."
        familiar = self.familiar(classes, split, seen)
        if not classes.keys() >= {*familiar}:
            raise UserError(
                f"The model was trained or selected on {first_few(familiar)}, and this copy of {self.name} only "
                f"numbers its classes, so they cannot be left out. {remedy}"
            )
        if len(familiar) == len(classes):
            raise UserError(f"The model was trained or selected on all {len(classes)} of these classes. {remedy}")
        if familiar:
            note(f"Left out, because the model was trained or selected on them: {first_few(familiar, 50)}")
        return {name: pictures for name, pictures in classes.items() if name not in familiar}
