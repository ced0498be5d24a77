"""Each image of a store, embedded the first time that an episode asks for it."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from datamodules.store import Store
from datamodules.system.hardware import images_per_chunk, to_device


class Embeddings:
    """A `Fetch` that runs `embed` on no image twice, under the caller's autocast."""

    def __init__(self, embed: Callable[[Tensor], Tensor], store: Store) -> None:
        self.embed, self.store = embed, store
        self._known = np.zeros(len(store), bool)
        self._rows: Tensor | None = None

    @torch.no_grad()
    def __call__(self, numbers: np.ndarray) -> Tensor:
        new, size = np.unique(numbers[~self._known[numbers]]), images_per_chunk(self.store.device, self.store.size)
        for start in range(0, len(new), size):
            embeddings = self.embed(self.store[new[start : start + size]])
            if self._rows is None:
                self._rows = embeddings.new_empty(len(self.store), *embeddings.shape[1:])
            self._rows.index_copy_(0, to_device(new[start : start + size], embeddings.device), embeddings)
        self._known[new] = True
        assert self._rows is not None
        return self._rows.index_select(0, to_device(numbers, self._rows.device))
