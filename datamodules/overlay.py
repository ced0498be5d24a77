"""Whether two fingerprints show one photo: one is laid over the other (Lucas and Kanade, 1981), and compared."""

import numpy as np

from datamodules.fingerprints import SIDE

# From coarse to fine: the side at which a pair is aligned, the steps, and the mismatch above which it is given up.
_STAGES = ((8, 3, 0.35), (16, 4, 0.2), (SIDE, 1, 1.0))
_DAMPING = 0.02  # on a smooth picture, a shift looks much like a change of tone
_MOST_ZOOM, _MOST_GAIN = 1.45, 2.0
_CLIPPED, _BRIGHT = 240, 160  # grey levels: brightening has wiped out one copy's detail where the other is bright
_BLOCK = 4  # pixels
_NOISE = 150.0  # the energy of a block's edges that saving a JPEG can add
_FAINTEST = 4.0  # the energy of a block that has any
_LEAST_BLOCKS = 8  # with edges. A blank photo is a copy of nothing.
_MOST_IN_COLOUR, _MOST_ON_AVERAGE, _MOST_IN_A_BLOCK = 0.06, 0.1, 0.4  # mismatches


def are_copies(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """[N] of `FINGERPRINT` twice, to [N] booleans."""
    copies, left = np.zeros(len(first), bool), np.arange(len(first))
    fixed, moving = (each["subject"].astype(np.float32) for each in (first, second))
    grey = np.stack([fixed.mean(axis=1), moving.mean(axis=1)])
    warp = np.tile(np.array([1, 0], np.float32), (len(first), 2, 1))  # for rows and for columns: a scale and a shift
    for side, steps, most in _STAGES:
        warp, mismatch = _aligned(smoothed(grey[0, left], side), grey[1, left], warp, steps)
        if not len(left := left[mismatch < most]):
            return copies
        warp = warp[mismatch < most]
    zoom = warp[..., 0] * second["extent"][left] / first["extent"][left]
    light_crop = ((zoom > 1 / _MOST_ZOOM) & (zoom < _MOST_ZOOM)).all(axis=1)
    copies[left] = light_crop & _alike(smoothed(fixed[left], SIDE), *_warped(moving[left], warp, SIDE))
    return copies


def smoothed(images: np.ndarray, side: int, reach: float = 1.0) -> np.ndarray:
    """[..., SIDE, SIDE] to [..., side, side], of the middle `reach` of each side."""
    weights = _weights(reach * _places(side), 2 / side)
    return weights @ images @ weights.T


def _aligned(target: np.ndarray, images: np.ndarray, warp: np.ndarray, steps: int) -> tuple[np.ndarray, np.ndarray]:
    """A better warp, and the share of the target's variance that it is expected to leave."""
    side, warp = target.shape[-1], warp.copy()
    places = _places(side)
    for _ in range(steps):
        moved, inside = (each[:, 0] for each in _warped(images[:, None], warp, side))
        wanted, tone = _standard(target, inside)[0], _standard(moved, inside)[0]
        down, right = np.gradient(tone, 2 / side, axis=(1, 2))
        terms = [np.ones_like(tone), tone, tone**2, down * places[:, None], down, right * places, right]
        fit, residual = _regress(wanted, terms, inside, _DAMPING)
        warp += warp[..., :1] * fit[:, 3:].reshape(-1, 2, 2).clip(-0.2, 0.2)
    return warp, (residual**2).sum(axis=(1, 2)) / inside.sum(axis=(1, 2)).clip(min=1)


def _alike(fixed: np.ndarray, moved: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """Whether one curve of tone takes each of `moved` [N, 3, SIDE, SIDE] to its `fixed`, in every block."""
    used = inside & ((np.maximum(fixed, moved) < _CLIPPED) | (np.minimum(fixed, moved) < _BRIGHT))
    (wanted, spread), (tone, other_spread) = _standard(fixed, used), _standard(moved, used)
    fit, residual = _regress(wanted, [np.ones_like(tone), tone, tone**2], used)
    gain = fit[:, 1] * (spread / other_spread).ravel()
    in_colour = (residual**2).sum(axis=(1, 2, 3)) / used.sum(axis=(1, 2, 3)).clip(min=1)

    edges, differing = _edges(fixed, used), _edges(residual * spread, used)
    usual = edges.mean(axis=1, keepdims=True)
    return (
        ((gain > 1 / _MOST_GAIN) & (gain < _MOST_GAIN) & (in_colour < _MOST_IN_COLOUR))
        & ((edges > _FAINTEST).sum(axis=1) >= _LEAST_BLOCKS)
        & ((differing / (edges + usual / 20 + _NOISE)).mean(axis=1) < _MOST_ON_AVERAGE)
        & (differing.sum(axis=1) < 2 * _MOST_ON_AVERAGE * edges.sum(axis=1))
        & ((differing / (edges + usual / 3 + _NOISE)).max(axis=1) < _MOST_IN_A_BLOCK)
    )


def _warped(images: np.ndarray, warp: np.ndarray, side: int) -> tuple[np.ndarray, np.ndarray]:
    """[N, channels, side, side], and [N, 1, side, side]: which of those samples lie inside the image."""
    scale, shift = warp[..., :1], warp[..., 1:]
    places = scale * _places(side) + shift
    rows, columns = _weights(places, 2 / side * scale[..., None]).swapaxes(0, 1)[:, :, None]
    inside = np.maximum(np.abs(places), np.abs(_places(side))) < 1 - 2 / SIDE  # smoothing is lopsided at a border
    return rows @ images @ columns.swapaxes(-1, -2), inside[:, :1, :, None] & inside[:, 1:, None]


def _places(side: int) -> np.ndarray:
    """The pixels' centres, between -1 and 1."""
    return (2 * np.arange(side, dtype=np.float32) + 1) / side - 1


def _weights(places: np.ndarray, width: float | np.ndarray) -> np.ndarray:
    """[..., places, SIDE]: a Gaussian around each place, over a fingerprint's rows or columns."""
    weights = np.exp(-np.minimum(((places[..., None] - _places(SIDE)) / width) ** 2, 30))
    return weights / weights.sum(axis=-1, keepdims=True)


def _standard(images: np.ndarray, used: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each image with mean 0 and variance 1 where it is `used`, and the standard deviation that it had."""
    axes = tuple(range(1, images.ndim))
    shares = used / used.sum(axis=axes, keepdims=True, dtype=np.float32).clip(min=1)
    centred = images - (shares * images).sum(axis=axes, keepdims=True)
    spread = np.sqrt((shares * centred**2).sum(axis=axes, keepdims=True) + 0.01)
    return centred / spread, spread


def _regress(
    wanted: np.ndarray, terms: list[np.ndarray], used: np.ndarray, damping: float = 0.0
) -> tuple[np.ndarray, np.ndarray]:
    """Least squares for each image: the terms' factors [N, terms], and what is left of `wanted`."""
    design = (np.stack(terms, axis=1) * used[:, None]).reshape(len(wanted), len(terms), -1)
    values = (wanted * used).reshape(len(wanted), -1, 1)
    products = design @ design.swapaxes(1, 2) + np.eye(len(terms)) * (damping * design.shape[2] + 0.01)
    fit = np.linalg.solve(products, design @ values).astype(np.float32)
    return fit[..., 0], (values - design.swapaxes(1, 2) @ fit).reshape(wanted.shape)


def _edges(images: np.ndarray, used: np.ndarray) -> np.ndarray:
    """[N, blocks]: the energy of the differences between diagonal neighbours."""
    falling = (images[..., 1:, 1:] - images[..., :-1, :-1]) * (used[..., 1:, 1:] & used[..., :-1, :-1])
    rising = (images[..., 1:, :-1] - images[..., :-1, 1:]) * (used[..., 1:, :-1] & used[..., :-1, 1:])
    energy = np.pad((falling**2 + rising**2).sum(axis=1), ((0, 0), (0, 1), (0, 1)))
    return energy.reshape(len(energy), -1, _BLOCK, SIDE // _BLOCK, _BLOCK).sum(axis=(2, 4)).reshape(len(energy), -1)
