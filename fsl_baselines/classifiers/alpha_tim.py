"""Alpha-TIM (Veilleux et al., 2021): TIM with an entropy that does not assume balanced queries."""

from torch import Tensor

from datamodules.system.errors import UserError
from fsl_baselines.classifiers.tim import Tim


class AlphaTim(Tim):
    """`one_shot_alpha` holds for one shot and `alpha` for five or more. Between them, it rises in equal steps."""

    def __init__(
        self,
        one_shot_alpha: float = 2.0,
        alpha: float = 2.0,
        temperature: float = 5.0,
        steps: int = 30,
        lr: float = 0.01,
        support_weight: float = 0.1,
        centre: bool = False,
    ) -> None:
        super().__init__(temperature, steps, lr, support_weight, centre=centre)
        if min(one_shot_alpha, alpha) <= 1:
            raise UserError("model.alpha and model.one_shot_alpha must be above 1. At 1 it is model=tim.")
        self.one_shot_alpha, self.alpha = one_shot_alpha, alpha

    def entropy(self, log_probs: Tensor, one_hot: Tensor) -> Tensor:
        """Tsallis's."""
        _, supports, ways = one_hot.shape
        alpha = self.one_shot_alpha + (self.alpha - self.one_shot_alpha) * min(1, (supports / ways - 1) / 4)
        # The floor keeps the powers clear of subnormal numbers, on which a CPU crawls.
        return (1 - (alpha * log_probs).clamp(min=-30).exp().sum(dim=1)) / (alpha - 1)
