"""`python -m benchmarks.grid checkpoint=RUN [data=... data.root=...]`: LabGNN against nearest prototype, paired.

It takes the settings of `metalab audit`, writes every cell to grid.csv, and exits with 1 if LabGNN is more than a
point behind in any.
"""

import itertools
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from datamodules.batches import gather
from datamodules.contract import Classifier
from datamodules.episodes import STRANGER, Episodes, Shape, draw, generator
from datamodules.system.errors import UserError
from datamodules.system.outputs import table, write_csv
from datamodules.system.parallel import progress
from datamodules.varied import add_strangers
from fsl_baselines.classifiers.prototype import Prototype
from fsl_baselines.evaluation.interval import Score, score
from metalab.checkpoint_audit import on_features
from metalab.cli.arguments import jobs
from metalab.entrant import entrant_of
from metalab.launch import start

WAYS, SHOTS, QUERIES = (2, 5, 10, 20, 50), (1, 5, 50), (1, 10, 75, 1000)
KINDS = ("balanced", "dirichlet", "one_class", "strangers")
_STRANGE_SHARE = 0.89
_ALLOWED = -1.0  # points
_IMAGES_A_CALL, _LEAST_EPISODES, _MOST_CALLS = 6000, 20, 60


class Cell(NamedTuple):
    way: int
    shot: int
    queries: int
    kind: str


def cells(sizes: np.ndarray) -> Iterator[Cell]:
    """Those that classes of these sizes allow. Strangers need a class to come from."""
    for way, shot, queries, kind in itertools.product(WAYS, SHOTS, QUERIES, KINDS):
        possible = way <= (sizes > shot).sum() and (kind != "strangers" or way < len(sizes))
        if possible and (queries > 1 or kind == "balanced"):
            yield Cell(way, shot, queries, kind)


def episodes_of(cell: Cell, sizes: np.ndarray, rng: np.random.Generator) -> Episodes[np.ndarray]:
    way, shot, queries, kind = cell
    shape = Shape(way, shot, -(-queries // way), kind.replace("strangers", "balanced"))
    support, support_labels, query, labels = draw(rng, sizes, shape, max(1, _IMAGES_A_CALL // shape.images))
    episodes = Episodes(support, support_labels, query[:, :queries], labels[:, :queries])
    for episode in zip(*episodes, strict=True) if kind == "strangers" else ():
        add_strangers(rng, sizes, Episodes(*episode), _STRANGE_SHARE, len(sizes))
    return episodes


@torch.no_grad()
def measure(
    cell: Cell, classifiers: list[Classifier], embeddings: Tensor, sizes: np.ndarray, seed: int
) -> tuple[Score, Score, int]:
    """Nearest prototype's score, LabGNN's lead, and the episodes that it took to place the lead above `_ALLOWED`."""
    rng, found = generator(seed, str(cell)), []
    for _ in range(_MOST_CALLS):
        *episodes, labels = gather(embeddings, episodes_of(cell, sizes, rng))
        right = torch.stack([classify(*episodes).argmax(dim=-1) == labels for classify in classifiers])
        found.append(right.sum(dim=2) / (labels != STRANGER).sum(dim=1))
        ours, plain = torch.cat(found, dim=1)
        lead = score(ours - plain)
        if len(ours) >= _LEAST_EPISODES and lead.mean - lead.ci95 > _ALLOWED:
            break
    return score(plain), lead, len(ours)


def main(arguments: list[str]) -> bool:
    (job,) = jobs("audit", arguments)
    hardware = start(job)
    entrant = entrant_of(job, hardware)
    if entrant.network is None:
        raise UserError("The grid is for a checkpoint's own graph. Leave out model=.")
    embeddings, sizes = entrant.features, entrant.scoring.sampler.sizes
    classifiers = [entrant.classify, on_features(entrant.network, Prototype())]
    seed = job.settings.seed
    found = {cell: measure(cell, classifiers, embeddings, sizes, seed) for cell in progress("Grid", list(cells(sizes)))}
    file = Path(job.settings.output_dir, "grid.csv")
    header = [*Cell._fields, "episodes", "prototype", "lead", "lead_ci95"]
    write_csv(file, header, ([*cell, count, plain.mean, *lead] for cell, (plain, lead, count) in found.items()))
    worst = sorted(found.items(), key=lambda item: item[1][1].mean)
    print(table(header[:-1], ([*cell, count, plain, lead] for cell, (plain, lead, count) in worst[:5])))
    behind = sum(lead.mean < _ALLOWED for _, lead, _ in found.values())
    print(f"The worst of {len(found)} cells. LabGNN is more than a point behind in {behind}. Written to {file}")
    return behind > 0


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except UserError as error:
        sys.exit(f"Error: {error}")
