"""Precision, recall and F1 for each class, and the confusion matrix."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from torch import Tensor
from torchmetrics.functional import classification

from datamodules.system.atomic import atomic_write
from datamodules.system.outputs import write_csv

_MEASURES = {
    "precision": classification.multiclass_precision,
    "recall": classification.multiclass_recall,
    "f1": classification.multiclass_f1_score,
}
_MOST_LABELLED = 80  # classes; with more, the names in a picture would be unreadable


@dataclass(frozen=True)
class ClassFigures:
    names: list[str]
    confusion: np.ndarray  # [true, predicted]
    measures: dict[str, np.ndarray]

    @classmethod
    def of(cls, predicted: Tensor, labels: Tensor, names: list[str]) -> "ClassFigures":
        arguments = predicted.cpu(), labels.cpu(), len(names)
        measures = {name: measure(*arguments, average=None).numpy() for name, measure in _MEASURES.items()}
        return cls(names, classification.multiclass_confusion_matrix(*arguments).numpy(), measures)

    def weighted(self) -> dict[str, float]:
        tests = self.confusion.sum(axis=1)
        return {f"weighted_{name}": float(np.average(values, weights=tests)) for name, values in self.measures.items()}

    def rows(self) -> list[list[object]]:
        """Class, tests, precision, recall, F1."""
        return [
            [name, int(self.confusion[index].sum()), *(f"{values[index]:.3f}" for values in self.measures.values())]
            for index, name in enumerate(self.names)
        ]

    def write(self, folder: Path) -> None:
        write_csv(folder / "classes.csv", ["class", "tests", *self.measures], self.rows())
        rows = ([name, *row] for name, row in zip(self.names, self.confusion.tolist(), strict=True))
        write_csv(folder / "confusion.csv", ["true class", *self.names], rows)
        with atomic_write(folder / "confusion.png") as file:
            self._picture().savefig(file, format="png", dpi=110, bbox_inches="tight")

    def _picture(self) -> Figure:
        side = 3 + 0.16 * min(len(self.names), _MOST_LABELLED)
        figure = Figure(figsize=(side, side))
        axes = figure.subplots()
        shares = self.confusion / self.confusion.sum(axis=1, keepdims=True).clip(min=1)
        figure.colorbar(axes.imshow(shares, cmap="Blues", vmin=0, vmax=1), shrink=0.5, label="share of the true class")
        if len(self.names) <= _MOST_LABELLED:
            axes.set_xticks(range(len(self.names)), self.names, rotation=90, fontsize=7, parse_math=False)
            axes.set_yticks(range(len(self.names)), self.names, fontsize=7, parse_math=False)
        axes.set(xlabel="identified as", ylabel="true class")
        return figure
