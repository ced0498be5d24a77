"""The paper's "interacter": a stack of 1x1 convolutions, which is a perceptron on each node or pair."""

from collections.abc import Sequence
from itertools import pairwise

import torch.nn.functional as F
from torch import Tensor, nn

from metalab.models.products import linear


class Interacter(nn.Module):
    def __init__(
        self, *widths: int, output: int | None = None, norm: bool = False, dropout: Sequence[float] = ()
    ) -> None:
        """Activated layers through `widths`, the first being the input's, then a plain layer to `output`, if given.

        `dropout` has a rate for each activated layer, and drops a channel for a whole episode.
        """
        super().__init__()
        self.layers, self.dropout = nn.Sequential(), dropout
        for inputs, outputs in pairwise(widths):
            self.layers.append(nn.Linear(inputs, outputs, bias=not norm))
            self.layers.extend([nn.BatchNorm1d(outputs)] if norm else [])
            self.layers.append(nn.LeakyReLU(inplace=True))
        self.layers.extend([nn.Linear(widths[-1], output)] if output else [])

    def silenced(self) -> "Interacter":
        """With its last layer at zero, so that it starts as no correction at all."""
        for parameter in self.layers[-1].parameters():
            nn.init.zeros_(parameter)
        return self

    def forward(self, inputs: Tensor, tile: int = 0) -> Tensor:
        """[E, ..., width] to [E, ..., width]. For thousands of rows, give `tile` as for `products.linear`."""
        rows, rates = inputs.flatten(0, -2), iter(self.dropout if self.training else ())
        for layer in self.layers:
            tiled = tile and isinstance(layer, nn.Linear)
            rows = linear(rows, layer.weight, layer.bias, tile) if tiled else layer(rows)  # type: ignore[arg-type]
            if isinstance(layer, nn.LeakyReLU) and (rate := next(rates, 0)):
                kept = F.dropout(rows.new_ones(len(inputs), 1, rows.shape[1]), rate)
                rows = (rows.unflatten(0, (len(inputs), -1)) * kept).flatten(0, 1)
        return rows.unflatten(0, inputs.shape[:-1])
