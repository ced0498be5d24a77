"""Features of pictures, cached by the picture's content, the backbone's weights and the preprocessing."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from datamodules.augment import Augment, unit_range
from datamodules.decode import VERSION, decode_all
from datamodules.pictures import Picture, digest_of, digests
from datamodules.system.cache import Table
from datamodules.system.hardware import Hardware, chunk_size, to_device
from fsl_baselines.backbones.backbone import Backbone

_SAVE_EVERY = 256  # features, so that an interrupted run keeps what it has done


def extract(
    backbone: Backbone,
    pictures: Sequence[Picture],
    hardware: Hardware,
    fit: str = "pad",
    augment: Augment | None = None,
    copy: int = 0,
) -> Tensor:
    """[N, D] on the device. With `augment`, of each picture's `copy`-th variation, which its content decides."""
    if not pictures:
        return torch.empty(0, 0, device=hardware.device)
    table = Table(
        digest_of(VERSION, backbone.digest, fit, hardware.device.type, hardware.precision, augment, copy).hex()
    )
    keys = digests(pictures)
    known = table.get(keys)
    missing = {key: picture for key, picture in zip(keys, pictures, strict=True) if key not in known}
    pixels = decode_all(list(missing.values()), backbone.image_size, fit, "Embedding")
    images = (to_device(each.copy(), hardware.device).permute(2, 0, 1)[None] for each in pixels)
    if augment:
        images = (
            augment(image, np.random.default_rng([copy, *key])) for image, key in zip(images, missing, strict=True)
        )
    fresh = zip(_embed(backbone, images, hardware), missing, strict=True)
    # One autocast around all the batches, because it converts the weights anew each time that it is entered.
    with torch.no_grad(), hardware.autocast():
        while part := {key: row.tobytes() for row, key in itertools.islice(fresh, _SAVE_EVERY)}:
            table.put(part)
            known |= part
    rows = np.frombuffer(bytearray().join(known[key] for key in keys), np.float32).reshape(len(keys), -1)
    return to_device(rows, hardware.device)


def _embed(backbone: Backbone, images: Iterator[Tensor], hardware: Hardware) -> Iterator[np.ndarray]:
    """A row for each image [1, 3, H, W]. All batches have one size, so that no row's rounding depends on others."""
    size = min(64, chunk_size(hardware.device, 64 * backbone.image_size**2))
    module = backbone.module.to(hardware.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    while batch := list(itertools.islice(images, size)):
        stacked = F.pad(unit_range(torch.cat(batch)), (0, 0) * 3 + (0, size - len(batch)))
        yield from module(stacked)[: len(batch)].float().numpy(force=True)
