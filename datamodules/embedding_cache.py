"""Embeddings of a whole set of images, kept in the cache."""

from collections.abc import Callable
from contextlib import suppress

import torch
from torch import Tensor

from datamodules.decode import VERSION
from datamodules.pictures import digest_of
from datamodules.system.cache import cache_root, locked, trim
from datamodules.system.errors import UserError
from datamodules.system.ranks import rank_and_world
from datamodules.system.saved import Format

Embed = Callable[[Tensor], Tensor]
_EMBEDDINGS = Format("embeddings", version=1, files=())


@torch.no_grad()
def cached_embeddings(
    embed: Embed, images: object, size: int, device: torch.device, compute: Callable[[], Tensor]
) -> Tensor:
    """What `compute` gives, which is `embed` of some images of this size. The repr of `images` says which.

    The encoder is known by what it makes of some noise, which changes with its weights, its code and its precision.
    """
    noise = torch.randint(256, (2, 3, size, size), generator=torch.Generator().manual_seed(0), dtype=torch.uint8)
    probe = embed(noise.to(device))
    # Several ranks share the work, and would have to agree on whether it is needed.
    if rank_and_world()[1] > 1 or probe.numel() >= noise.numel():
        return compute()
    key = digest_of(VERSION, images, probe.double().numpy(force=True).tobytes())
    with locked(file := cache_root() / "embeddings" / f"{key.hex()}.pt"):
        with suppress(UserError):  # absent or damaged
            return _EMBEDDINGS.read(file)["embeddings"].to(device)
        _EMBEDDINGS.write(file, {"embeddings": (embeddings := compute()).cpu()})
    trim()
    return embeddings
