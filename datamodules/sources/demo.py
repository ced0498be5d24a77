"""Generated sea shells: species differ in outline, pattern and pigments; specimens in pose, light and ground."""

import numpy as np

from datamodules.pictures import Member, Splits, digest_of

_SPECIES = {"train": 80, "val": 20, "test": 20}
_SPECIMENS = 60
_VERSION = 1  # raise it when the drawing changes


class Shells:
    """An album of all the specimens, species after species, drawn on demand."""

    name = "shells"

    def __init__(self, size: int) -> None:
        self.digest = digest_of(self.name, _VERSION, size)
        self.y, self.x = np.meshgrid(*[np.linspace(-1, 1, size, dtype=np.float32)] * 2, indexing="ij")

    def __getitem__(self, index: int) -> np.ndarray:
        species = np.random.default_rng([0, index // _SPECIMENS])
        specimen = np.random.default_rng([1, index])

        # The shell's own coordinates: `along` from apex to base, `across` from side to side.
        angle, scale = specimen.uniform(-0.8, 0.8), specimen.uniform(0.8, 1.05)
        x, y = (axis - specimen.uniform(-0.15, 0.15) for axis in (self.x, self.y))
        along = (y * np.cos(angle) - x * np.sin(angle)) / scale
        across = (x * np.cos(angle) + y * np.sin(angle)) / scale
        width, taper = species.uniform((0.55, -0.3), (0.75, 0.3)) + specimen.normal(0, (0.05, 0.1))
        radius = np.hypot(along, across / (width * (1 + taper * along.clip(-1, 1))))

        bands, ribs = species.uniform(5, 13, 2) * specimen.uniform(0.8, 1.2, 2)
        phase = specimen.uniform(0, 2 * np.pi, 2)
        band = np.sin(bands * (along + species.uniform(-0.8, 0.8) * np.abs(across)) + phase[0])
        rib = np.sin(ribs * across + phase[1])
        weights = 0.75 * species.dirichlet([1] * 3) + 0.25 * specimen.dirichlet([1] * 3)
        pattern = weights[0] * band + weights[1] * rib + 2 * weights[2] * band * rib - species.uniform(-0.4, 0.4)

        # All are of one family: species differ in pigment hardly more than their specimens do.
        pigments = np.array([[0.85, 0.7, 0.55], [0.45, 0.25, 0.3]]) + species.normal(0, 0.05, (2, 3))
        ground, ink = pigments + specimen.normal(0, 0.06, (2, 3))
        shell = _blend(ground, ink, 4 * pattern) * (1 - 0.3 * radius[..., None] ** 2)
        ripples = np.sin(specimen.normal(0, 3) * self.x + specimen.normal(0, 3) * self.y + phase[0])
        dark, pale = specimen.uniform(0.05, 0.95, (2, 3))
        sand = _blend(dark, pale, ripples / 2)
        image = _blend(sand, shell, 12 * (1 - radius)) * specimen.uniform(0.75, 1.15) * specimen.uniform(0.92, 1.08, 3)
        return (255 * (image + specimen.normal(0, 0.04, image.shape)).clip(0, 1)).astype(np.uint8)


def _blend(first: np.ndarray, second: np.ndarray, edge: np.ndarray) -> np.ndarray:
    """`first` where `edge` is below -1/2 and `second` where it is above 1/2."""
    return first + (second - first) * (edge[..., None] + 0.5).clip(0, 1)


def demo_splits(size: int) -> Splits:
    shells, numbers = Shells(size), iter(range(sum(_SPECIES.values())))
    return {
        split: {
            f"shell_{number:03d}": [Member(shells, number * _SPECIMENS + specimen) for specimen in range(_SPECIMENS)]
            for _, number in zip(range(count), numbers, strict=False)
        }
        for split, count in _SPECIES.items()
    }
