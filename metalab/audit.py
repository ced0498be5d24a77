"""Does a classifier's accuracy come from the images, or from where the queries stand?"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from datamodules.contract import Classifier, one_at_a_time
from datamodules.episodes import Episodes, Sampler, Shape, feasible_shape, generator
from datamodules.system.errors import UserError
from datamodules.system.outputs import table
from fsl_baselines.evaluation.evaluator import Rearrange, accuracies
from fsl_baselines.evaluation.interval import Score, score

_TOLERANCE = 0.5  # points: a smaller gap may be rounding in a model that is indifferent to order
_STRICTNESS = 2  # half-widths of the 95% interval, so that a sound model is accused about once in 10,000 audits


def in_class_order(episodes: Episodes[Tensor]) -> Episodes[Tensor]:
    """The queries sorted by label, as the paper's loader lists them. Never a way to measure accuracy."""
    labels, order = episodes.query_labels.sort(dim=1, stable=True)
    rows = torch.arange(len(order), device=order.device)[:, None]
    return episodes._replace(query=episodes.query[rows, order], query_labels=labels)


@dataclass(frozen=True)
class Audit:
    scores: dict[str, dict[str, Score]]  # by condition, then by classifier; the audited one is "model"
    advantages: dict[str, dict[str, Score]]  # by condition, the model's paired lead over each reference
    order_effect: Score  # class order minus shuffled, paired
    chance: float

    @property
    def leaks(self) -> bool:
        noise = self.scores["noise, class order"]["model"]
        gaps = (abs(self.order_effect.mean), self.order_effect.ci95), (noise.mean - self.chance, noise.ci95)
        return any(gap > max(_TOLERANCE, _STRICTNESS * ci95) for gap, ci95 in gaps)

    @property
    def verdict(self) -> str:
        ordered, shuffled, noise = (
            self.scores[name]["model"].mean for name in ("class order", "shuffled", "noise, class order")
        )
        figures = (
            f"{ordered:.1f}% in class order, {shuffled:.1f}% shuffled, "
            f"{noise:.1f}% on noise (chance is {self.chance:.1f}%)"
        )
        if self.leaks:
            return (
                f"FAIL: accuracy depends on the position of the queries: {figures}. "
                "Only the shuffled figure is an accuracy."
            )
        return f"PASS: accuracy does not depend on the position of the queries: {figures}."

    def __str__(self) -> str:
        references = list(self.advantages["shuffled"])
        header = ["queries", "model", *references, *(f"lead over {name}" for name in references)]
        rows = [[name, *scores.values(), *self.advantages[name].values()] for name, scores in self.scores.items()]
        return f"{table(header, rows)}\n\n{self.verdict}"

    def as_json(self) -> dict[str, Any]:
        def plain(figures: dict[str, dict[str, Score]]) -> dict[str, Any]:
            return {
                condition: {name: each._asdict() for name, each in row.items()} for condition, row in figures.items()
            }

        return {
            "depends_on_position": self.leaks,
            "verdict": self.verdict,
            "order_effect": self.order_effect._asdict(),
            "conditions": plain(self.scores),
            "lead_over": plain(self.advantages),
        }


def audit(
    classify: Classifier,
    items: Tensor,
    labels: Tensor,
    shape: Shape | None = None,
    *,
    episodes: int = 1000,
    seed: int = 0,
    split: str = "test",
    noise: Tensor | None = None,
    references: Mapping[str, Classifier] | None = None,
    any_query_count: bool = True,
    groups: np.ndarray | None = None,
) -> Audit:
    """Score `classify` on the same episodes under each condition.

    `items` [N, ...] are whatever it takes, images or embeddings, and `labels` [N] their classes. `noise` [M, ...]
    stands in for the queries; by default it is Gaussian with the items' mean and spread, or uniform for uint8.
    `groups` [N] numbers the specimens: no query is then of the specimen of a support.
    """
    if episodes < 30:
        raise UserError(f"An audit needs at least 30 episodes to tell a leak from luck, not episodes={episodes}.")
    names, counts = torch.as_tensor(labels).unique(return_counts=True)
    sizes = dict(zip(map(str, names.tolist()), counts.tolist(), strict=True))
    order = torch.as_tensor(labels).argsort(stable=True)
    items, groups = items[order.to(items.device)], None if groups is None else groups[order.tolist()]
    shape = feasible_shape(replace(shape or Shape(), balance="balanced"), sizes, split, False, groups)
    noise = _noise_like(items, seed) if noise is None else noise

    def conditions() -> dict[str, tuple[str, Rearrange | None]]:
        rng = generator(seed, "noise")  # afresh for each classifier, so that all meet the same noise

        def noisy(drawn: Episodes[Tensor]) -> Episodes[Tensor]:
            picks = torch.from_numpy(rng.integers(len(noise), size=drawn.query_labels.shape)).to(noise.device)
            return in_class_order(drawn)._replace(query=noise[picks])

        return {
            "class order": ("balanced", in_class_order),
            "shuffled": ("balanced", None),
            "noise, class order": ("balanced", noisy),
            "imbalanced": ("dirichlet", None),
            "all of one class": ("one_class", None),
        }

    results: dict[str, dict[str, Tensor]] = {}
    for name, classifier in {"model": classify, **(references or {})}.items():
        for condition, (balance, rearrange) in conditions().items():
            sampler = Sampler(sizes, replace(shape, balance=balance), seed, split, groups)
            results.setdefault(condition, {})[name] = accuracies(classifier, items, sampler, episodes, rearrange)
        if any_query_count:
            alone = accuracies(one_at_a_time(classifier), items, Sampler(sizes, shape, seed, split, groups), episodes)
            results.setdefault("one at a time", {})[name] = alone
    return Audit(
        scores={condition: {name: score(each) for name, each in row.items()} for condition, row in results.items()},
        advantages={
            condition: {name: score(row["model"] - each) for name, each in row.items() if name != "model"}
            for condition, row in results.items()
        },
        order_effect=score(results["class order"]["model"] - results["shuffled"]["model"]),
        chance=100 / shape.way,
    )


def _noise_like(items: Tensor, seed: int) -> Tensor:
    source, size = torch.Generator().manual_seed(seed), (256, *items.shape[1:])
    if items.dtype == torch.uint8:
        return torch.randint(256, size, generator=source, dtype=torch.uint8).to(items.device)
    return items.mean(dim=0) + items.std(dim=0) * torch.randn(size, generator=source).to(items)
