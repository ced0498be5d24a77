"""Many results as methods by settings: pooled over training seeds, and paired within each setting."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from datamodules.episodes import Shape
from fsl_baselines.evaluation.interval import Score, score
from fsl_baselines.evaluation.result import Result


class Setting(NamedTuple):
    dataset: str
    split: str
    shape: Shape

    @classmethod
    def of(cls, result: Result) -> "Setting":
        facts = result.facts
        about = [facts.get("photo_folder"), facts.get("class_split"), "uncropped" * (facts.get("boxes") is False)]
        about += ["with trained classes" * (not facts.get("few_shot", True) and not facts.get("pretrained"))]
        return cls(", ".join(filter(None, [facts["dataset"], *about])), facts["split"], result.shape)


class Method(NamedTuple):
    pretrained: bool
    name: str


@dataclass(frozen=True)
class Cell:
    """One method's results in one setting, by their training seed and the seed of their episodes."""

    results: dict[tuple[int | None, int], Result]

    @property
    def seeds(self) -> int:
        return len({training for training, _ in self.results})

    def accuracy(self) -> Score:
        return _pooled({key: np.array(result.episodes) for key, result in self.results.items()})

    def minus(self, other: "Cell") -> Score | None:
        """On the episodes that both have met, if there are any."""
        differences = {}
        for (training, seed), own in self.results.items():
            met = {key[0]: each for key, each in other.results.items() if key[1] == seed and _same_classes(own, each)}
            for their_training, theirs in met.items():
                # A run is set against the other method's of the same training seed, if there is one.
                if their_training == training or training not in met:
                    count = min(len(own.episodes), len(theirs.episodes))
                    key = their_training if training is None else training, seed, their_training
                    differences[key] = np.subtract(own.episodes[:count], theirs.episodes[:count])
        return _pooled(differences) if differences else None


def cells_of(results: list[Result]) -> dict[tuple[Method, Setting], Cell]:
    """In order of first appearance. Of two results of the very same test, that of more episodes counts."""
    telling, cells = _telling_keys(results), dict[tuple[Method, Setting], Cell]()
    for result in results:
        facts, recipe = result.facts, _recipe(result)
        options = (f"{key}={recipe[key]}" for key in sorted(telling[_kind(result)] & recipe.keys()))
        method = Method(facts.get("pretrained", False), ", ".join([" on ".join(_kind(result)), *options]))
        found = cells.setdefault((method, Setting.of(result)), Cell({})).results
        key = facts.get("training_seed", facts["seed"]), facts["seed"]
        if key not in found or len(result.episodes) >= len(found[key].episodes):
            found[key] = result
    return cells


def _telling_keys(results: list[Result]) -> dict[tuple[str, ...], set[str]]:
    """For each kind of model, the parts of its recipe that differ within some setting."""
    values = defaultdict(set)
    for result in results:
        for key, value in _recipe(result).items():
            values[_kind(result), Setting.of(result), key].add(repr(value))
    telling = defaultdict[tuple[str, ...], set[str]](set)
    for (kind, _, key), found in values.items():
        telling[kind] |= {key} if len(found) > 1 else set()
    return telling


def _kind(result: Result) -> tuple[str, ...]:
    return tuple(result.facts[key] for key in ("model", "backbone") if key in result.facts)


def _recipe(result: Result) -> dict[str, Any]:
    """A result from 0.1.0 has none, and so stands apart from every other."""
    return result.facts.get("recipe", {"run": result.folder.name})


def _same_classes(first: Result, second: Result) -> bool:
    return first.facts["classes"] == second.facts["classes"]


def _pooled(percents: dict[Any, np.ndarray]) -> Score:
    """The keys start with the training seed. The interval is over those seeds or, with one, over episodes."""
    by_seed = defaultdict(list)
    for (training, *_), each in percents.items():
        by_seed[training].append(each)
    episodes = [np.concatenate(each) for each in by_seed.values()]
    return score(torch.tensor([each.mean() for each in episodes] if len(episodes) > 1 else episodes[0]) / 100)
