"""The last step of identifying, from features to all that an answer says. `predict` runs it, and `export` traces it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fsl_baselines.backbones.looks import Sight
from fsl_baselines.identifier.unknown import NO_COSINE, Resemblance
from fsl_baselines.predictions.answers import RUNNERS_UP, UNKNOWN_SHARE, Verdicts, is_unknown

_SIMILAR = 2  # reference photos of each class in an answer
_AT_A_TIME = 128  # photos


@dataclass(frozen=True)
class Judge:
    classify: Callable[[Tensor], Tensor]  # features to logits
    resemblance: Resemblance

    def __call__(self, sight: Sight) -> Verdicts[Tensor]:
        logits, cosines = self.classify(sight.features), self.resemblance.cosines(sight.features)
        probs, typicality = logits.softmax(dim=1), self.resemblance.typicality(cosines, logits)
        ranking = probs.topk(min(1 + RUNNERS_UP, probs.shape[1])).indices
        of_each = torch.where(self.resemblance.labels == ranking[..., None], cosines[:, None], NO_COSINE)
        similarity, similar = of_each.topk(_SIMILAR)
        similar = torch.where(similarity > NO_COSINE, similar, -1)
        unknown = is_unknown(typicality, UNKNOWN_SHARE)
        return Verdicts(probs, unknown, typicality, ranking, similar, similarity, sight.evidence)

    def in_parts(self, sight: Sight) -> Verdicts[np.ndarray]:
        """For any number of photos."""
        parts = zip(*(each.split(_AT_A_TIME) for each in sight), strict=True)
        return Verdicts.joined([each.numpy(force=True) for each in self(Sight(*part))] for part in parts)
