"""Pictures for TensorBoard: an episode's colour channels, and both graphs' edges."""

from typing import Any

import numpy as np
import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import TensorBoardLogger
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from torch import Tensor

from datamodules.batches import EpisodeBatch
from datamodules.contract import one_hot_labels
from metalab.models.colour import LabChannels
from metalab.models.generation import Generation
from metalab.models.graph_network import GraphNetwork
from metalab.models.query_edges import MAX_DENSE

_SHOWN = 6  # supports, and as many queries


class Pictures(Callback):
    """Draws the first episode of each validation, if the logger is TensorBoard's."""

    drawn = False

    def on_validation_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int, *_: Any
    ) -> None:
        if batch_idx or not trainer.is_global_zero or not isinstance(trainer.logger, TensorBoardLogger):
            return
        assert isinstance(batch, EpisodeBatch)
        board, step, network = trainer.logger.experiment, trainer.global_step, pl_module.network
        support, support_labels, query, query_labels = (field[0] for field in batch.indices)
        support, query = batch.store[support], batch.store[query]
        if not self.drawn:
            self.drawn = True
            interval = ["Margin", [f"val/{name}" for name in ("accuracy", "lower", "upper")]]
            board.add_custom_scalars({"Validation": {"accuracy with its 95% interval": interval}})
            board.add_image("episode/rgb_L_a_b", episode_channels(support, query), 0, dataformats="HWC")
        if pl_module.stage == "episodic" and isinstance(network, GraphNetwork) and len(query) <= MAX_DENSE:
            one_hot = one_hot_labels(torch.from_numpy(support_labels)[None]).to(support.device)
            support, query = network.embed_episodes(support[None], query[None])
            picture = edge_maps(list(network.generations(support, one_hot, query)), query_labels)
            board.add_image("graphs/edges_by_generation", picture, step, dataformats="HWC")


def episode_channels(support: Tensor, query: Tensor) -> np.ndarray:
    """Some of an episode's images, above their L, a and b channels."""
    images = torch.cat([support[:_SHOWN], query[:_SHOWN]]).cpu()
    _, light, a, b = torch.cat(list(LabChannels()(images)), dim=-1).numpy()
    figure = Figure(figsize=(0.75 * len(images) + 0.5, 3.4), layout="constrained")
    rows = figure.subplots(4)
    rows[0].imshow(torch.cat(list(images), dim=-1).permute(1, 2, 0).numpy())
    for axes, channel, colours, limit in zip(
        rows[1:], (light, a, b), ("gray", "PiYG_r", "cividis"), (1, 0.5, 0.5), strict=True
    ):
        axes.imshow(channel, cmap=colours, vmin=-limit, vmax=limit)
    for axes, name in zip(rows, ("RGB", "L", "a", "b"), strict=True):
        axes.set(xticks=[], yticks=[], ylabel=name)
    figure.suptitle(f"A validation episode: {len(support[:_SHOWN])} supports, then {len(query[:_SHOWN])} queries")
    return _pixels(figure)


def edge_maps(generations: list[Generation[Any]], query_labels: np.ndarray) -> np.ndarray:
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
