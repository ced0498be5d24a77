"""The pictures for TensorBoard, as uint8 [H, W, 4]."""

import numpy as np
import torch
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from torch import Tensor

from metalab.colour import to_llab
from metalab.generation import Generation

_SHOWN = 6  # supports, and as many queries


def episode_channels(support: Tensor, query: Tensor) -> np.ndarray:
    """Some of an episode's images, above their L, a and b channels."""
    images = torch.cat([support[:_SHOWN], query[:_SHOWN]]).cpu()
    _, light, a, b = torch.cat(list(to_llab(images)), dim=-1)
    figure = Figure(figsize=(0.75 * len(images) + 0.5, 3.4), layout="constrained")
    rows = figure.subplots(4)
    rows[0].imshow(torch.cat(list(images), dim=-1).permute(1, 2, 0))
    for axes, channel, colours, limit in zip(
        rows[1:], (light, a, b), ("gray", "PiYG_r", "cividis"), (1, 0.5, 0.5), strict=True
    ):
        axes.imshow(channel, cmap=colours, vmin=-limit, vmax=limit)
    for axes, name in zip(rows, ("RGB", "L", "a", "b"), strict=True):
        axes.set(xticks=[], yticks=[], ylabel=name)
    figure.suptitle(f"A validation episode: {len(support[:_SHOWN])} supports, then {len(query[:_SHOWN])} queries")
    return _pixels(figure)


def edge_maps(generations: list[Generation], query_labels: np.ndarray) -> np.ndarray:
    """Edges among the queries, sorted by class for the picture alone: a good graph shows one block a class."""
    order = np.argsort(query_labels, kind="stable") - len(query_labels)  # counted from the end, where the queries are
    figure = Figure(figsize=(1.6 * len(generations) + 0.5, 3.7), layout="constrained")
    grid = figure.subplots(2, len(generations), squeeze=False)
    for number, generation in enumerate(generations):
        for row, edges in enumerate((generation.light_edges, generation.colour_edges)):
            among = edges[0].float().numpy(force=True)[np.ix_(order, order)]
            np.fill_diagonal(among, np.nan)  # a node's edge to itself would take up the whole colour scale
            grid[row, number].imshow(among, cmap="magma", interpolation="nearest")
            grid[row, number].set(xticks=[], yticks=[])
        grid[0, number].set_title(f"generation {number + 1}", fontsize=9)
    grid[0, 0].set_ylabel("light")
    grid[1, 0].set_ylabel("colour")
    figure.suptitle("Edges among the queries, by class")
    return _pixels(figure)


def _pixels(figure: Figure) -> np.ndarray:
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.asarray(canvas.buffer_rgba())
