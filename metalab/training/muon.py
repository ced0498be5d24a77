"""Pre-training's optimiser: SGD, with each large filter bank's update orthogonalised (Jordan et al., 2024)."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor


class Muon(torch.optim.Optimizer):
    """Nesterov SGD. In a parameter group with `banks`, each convolution group's update is orthogonalised apart.

    torch's own Muon takes matrices only, and would need a second optimiser beside it.
    """

    def __init__(self, groups: Iterable[dict[str, Any]], dtype: torch.dtype) -> None:
        super().__init__(groups, {"momentum": 0.9, "weight_decay": 0.0, "banks": 0})
        self.dtype = dtype

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        with torch.no_grad():
            for group in self.param_groups:
                self._update(group)
        return loss

    def _update(self, group: dict[str, Any]) -> None:
        weights = group["params"]
        gradients = [weight.grad for weight in weights]
        for weight in weights:
            if not self.state[weight]:
                self.state[weight]["velocity"] = torch.zeros_like(weight)
        velocities = [self.state[weight]["velocity"] for weight in weights]
        torch._foreach_mul_(velocities, group["momentum"])
        torch._foreach_add_(velocities, gradients)
        updates = list(torch._foreach_add(gradients, velocities, alpha=group["momentum"]))
        if group["banks"]:
            updates = [self._orthogonal(update, group["banks"]) for update in updates]
        torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
        torch._foreach_add_(weights, updates, alpha=-group["lr"])

    def _orthogonal(self, update: Tensor, banks: int) -> Tensor:
        filters = update.permute(0, 2, 3, 1)  # as channels-last weights lie in memory
        matrix = filters.reshape(banks, len(filters) // banks, -1)
        matrix = (matrix / (matrix.norm(dim=(1, 2), keepdim=True) + 1e-7)).to(self.dtype)
        for _ in range(3):  # Newton-Schulz steps, which push every singular value towards one
            gram = matrix @ matrix.mT
            matrix = torch.baddbmm(
                matrix, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), matrix, beta=3.4445
            )
        return matrix.float().view(filters.shape).permute(0, 3, 1, 2)
