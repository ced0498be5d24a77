"""ResNet-12 (Oreshkin et al., 2018), the field's standard encoder, here in two groups like LabNet."""

from torch import Tensor, nn

from metalab.models.labnet import GlobalMean, LabNet, Tier, grouped_convolution, widths

_WIDTHS = (1, 2.5, 5, 10)  # with H = 64, the usual 64, 160, 320 and 640


class ResidualBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, groups: int, pool: bool) -> None:
        super().__init__()

        def normalised(inputs: int, kernel: int = 3) -> list[nn.Module]:
            return [grouped_convolution(inputs, outputs, groups, kernel), nn.BatchNorm2d(outputs)]

        activation = nn.LeakyReLU(0.1, inplace=True)
        self.branch = nn.Sequential(
            *normalised(inputs), activation, *normalised(outputs), activation, *normalised(outputs)
        )
        self.shortcut = nn.Sequential(*normalised(inputs, kernel=1))
        self.end = nn.Sequential(*[nn.MaxPool2d(2)] * pool, activation)

    def forward(self, maps: Tensor) -> Tensor:
        return self.end(self.branch(maps) + self.shortcut(maps))


def resnet12(hidden: int, embedding: int, colour_space: str, groups: int, dropout: float) -> LabNet:
    """The last two of its four blocks give the tiers."""
    sizes = [4, *widths(hidden, embedding, _WIDTHS)]
    blocks = [ResidualBlock(sizes[at], sizes[at + 1], groups, pool=at < 3) for at in range(4)]
    return LabNet(blocks, [Tier(GlobalMean(), size, embedding, dropout) for size in sizes[3:]], colour_space)
