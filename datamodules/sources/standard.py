"""Finding a benchmark under a root, in whatever layout, and arranging it in its standard split."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from datamodules.pictures import SPLITS, Member, Splits, flatten
from datamodules.sources.archives import split_archives
from datamodules.sources.benchmarks import BENCHMARKS, Benchmark
from datamodules.sources.download import fetch
from datamodules.sources.folders import entries, existing, pooled, read_tree, subfolders
from datamodules.sources.lists import csv_lists
from datamodules.system.errors import UserError, first_few

UNNAMED = "unnamed "  # starts the name of a class that its archive only numbers
_DEPTH = 3  # how far below the root a dataset may lie, as in eurosat/2750/ or fgvc-aircraft-2013b/data/
_FEW = 8  # a folder with more sub-folders than this holds classes, not datasets
_NOT_CLASSES = ("Background_without_leaves",)  # in some copies of CropDisease


@dataclass(frozen=True)
class Standard:
    """A benchmark under one of its splits of classes."""

    name: str
    benchmark: Benchmark
    classes: dict[str, list[str]]  # by split; empty where only the counts are known
    numbered: list[str]  # the classes in the order in which the dataset numbers them

    @classmethod
    def named(cls, name: str, variant: str | None = None) -> "Standard":
        benchmark, folder = BENCHMARKS[name], Path(__file__).with_name("splits")
        variants = sorted(path.stem.removeprefix(f"{name}_") for path in folder.glob(f"{name}_*.json"))
        if (variant or "") not in (variants or [""]):
            raise UserError(
                f"data.split={variant} is not a split of {name}, which has {' and '.join(variants) or 'only one'}."
            )
        name = f"{name}_{variant}" if variant else name
        lists = {} if benchmark.sizes else json.loads((folder / f"{name}.json").read_text())
        return cls(
            name, benchmark, {split: lists[split] for split in SPLITS if lists.get(split)}, lists.get("numbered", [])
        )

    @property
    def sizes(self) -> dict[str, int]:
        return self.benchmark.sizes or {split: len(names) for split, names in self.classes.items()}

    def read(self, root: str | Path | None, large_download: bool = False) -> Splits:
        """From `root`, or else downloaded."""
        if root:
            return self._find(existing(root))
        if not self.benchmark.links:
            raise UserError(
                f"{self.name} cannot be downloaded. Get it from {self.benchmark.source}, and give data.root=FOLDER."
            )
        folder = fetch(self.benchmark.links, large_download)
        try:
            return self._find(folder)
        except UserError as error:
            raise UserError(f"{error}\n  To download it afresh, delete {folder}.") from error

    def _find(self, root: Path) -> Splits:
        if not root.is_dir():
            raise UserError(
                f"data.root must be a folder, and {root} is a file. Unpack it, or give the folder that holds it."
            )
        closest, description = (
            -1,
            f"no images in a known layout (it holds {first_few(entry.name for entry in entries(root)) or 'nothing'})",
        )
        expected = {name for names in self.classes.values() for name in names}
        for found in self._candidates(root, _DEPTH):
            found = self._renamed(found)
            classes = pooled(found)
            if expected and classes.keys() == expected:
                limit = self.benchmark.per_class
                return {split: {name: classes[name][:limit] for name in names} for split, names in self.classes.items()}
            if not classes.keys() & expected and self._has_standard_sizes(found):
                return {
                    split: {
                        f"{UNNAMED}{split}/{name}" if expected else name: found[split][name]
                        for name in sorted(found[split])
                    }
                    for split in self.sizes
                }
            if classes and len(classes.keys() & expected) > closest:
                closest, description = len(classes.keys() & expected), self._difference(found, expected)
        raise UserError(
            f"{root} does not hold {self.name}.\n  Found: {description}.\n"
            f"  Expected: {sum(self.sizes.values())} classes ({_counts(self.sizes)}), as folders of classes, "
            "images with "
            "train/val/test.csv, pickle or npz files named by split, or the original download.\n"
            f"  Get it from {self.benchmark.source}. For classes of your own, use data=folder."
        )

    def _candidates(self, folder: Path, depth: int) -> Iterator[Splits]:
        if self.benchmark.layout:
            yield from self.benchmark.layout(folder)
        yield from split_archives(folder)
        yield from csv_lists(folder)
        children = subfolders(folder)
        tree = len(children) > _FEW or any(child.name.lower() == "train" for child in children)
        for child in children if depth and not tree else []:
            yield from self._candidates(child, depth - 1)
        if tree or depth == _DEPTH:
            yield read_tree(folder)

    def _renamed(self, found: Splits) -> Splits:
        """Under the standard's spelling of each class, and without the folders that the benchmark does not use."""
        if self.benchmark.training_images_only and len(found.get("train", ())) >= sum(self.sizes.values()):
            found = {"all": found["train"]}
        spelling = {_plain(name): name for names in self.classes.values() for name in names}
        numbers = {str(number): name for number, name in enumerate(self.numbered)}
        # Some archives number each split's classes afresh: numbers count only if they agree with the files' split.
        if all(
            split == "all" or numbers.get(name) in self.classes.get(split, ())
            for split in found
            for name in found[split]
        ):
            spelling |= numbers
        return {
            split: {
                spelling.get(_plain(name), name): pictures
                for name, pictures in classes.items()
                if pictures and name not in _NOT_CLASSES
            }
            for split, classes in found.items()
        }

    def _has_standard_sizes(self, found: Splits) -> bool:
        """Whether classes that are only numbered are split as the standard's are."""
        numbered = all(re.fullmatch(r"[\d_]+", name) for name in pooled(found))
        if not numbered or {split: len(classes) for split, classes in found.items()} != self.sizes:
            return False
        first = flatten(found["test"])[0]
        raw = first.album[first.position] if isinstance(first, Member) else None
        return not isinstance(raw, np.ndarray) or (raw.shape[:2] == (32, 32)) == self.benchmark.tiny

    def _difference(self, found: Splits, expected: set[str]) -> str:
        names = pooled(found).keys()
        parts = [f"{len(names)} classes"]
        if "all" not in found:
            parts = [f"classes by split ({_counts({split: len(classes) for split, classes in found.items()})})"]
        if missing := sorted(expected - names):
            parts.append(f"missing or empty: {first_few(missing)}")
        if expected and (extra := sorted(names - expected)):
            parts.append(f"not in {self.name}: {first_few(extra)}")
        return "; ".join(parts)


def _plain(name: str) -> str:
    """What copies of a dataset agree on: they differ in case, punctuation and remarks in brackets."""
    return name if re.fullmatch(r"[\d_]+", name) else re.sub(r"\(.*?\)|[\W_]", "", name.casefold())


def _counts(sizes: dict[str, int]) -> str:
    return ", ".join(f"{count} {split}" for split, count in sizes.items())
