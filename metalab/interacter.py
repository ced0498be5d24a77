"""The paper's "interacter": a stack of 1x1 convolutions, which is a perceptron on each node or pair."""

from itertools import pairwise

from torch import Tensor, nn


class Interacter(nn.Module):
    def __init__(self, *widths: int, output: int | None = None, norm: bool = False, dropout: float = 0.0) -> None:
        """Activated layers through `widths`, the first being the input's, then a plain layer to `output`, if given."""
        super().__init__()
        self.layers = nn.Sequential()
        for inputs, outputs in pairwise(widths):
            self.layers.append(nn.Linear(inputs, outputs, bias=not norm))
            self.layers.extend([nn.BatchNorm1d(outputs)] if norm else [])
            self.layers.append(nn.LeakyReLU(inplace=True))
            self.layers.extend([nn.Dropout(dropout)] if dropout else [])
        self.layers.extend([nn.Linear(widths[-1], output)] if output else [])

    def silenced(self) -> "Interacter":
        """With its last layer at zero, so that it starts as no correction at all."""
        for parameter in self.layers[-1].parameters():
            nn.init.zeros_(parameter)
        return self

    def forward(self, inputs: Tensor) -> Tensor:
        outputs: Tensor = self.layers(inputs.flatten(0, -2))
        return outputs.unflatten(0, inputs.shape[:-1])
