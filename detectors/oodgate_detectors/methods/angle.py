"""The angle between z - o and the fit set's principal subspace. It is EPA without its entropy.

z is the feature vector before the last linear layer, and W and b are that layer's weights and bias.
o = -pinv(W) b is the point at which every logit is zero.
"""

from typing import Self

import torch
from torch import Tensor

from oodgate_detectors.detector import Detector
from oodgate_detectors.features import Features
from oodgate_detectors.fitset import FitSet
from oodgate_detectors.methods.residual import Residual


class Angle(Detector):
    name = "epa-angle"
    subspace: Residual

    @classmethod
    def fit(cls, data: FitSet) -> Self:
        return cls(data.fitted(Residual))

    def score(self, x: Features) -> Tensor:
        inside, outside = self.subspace.split(x.pooled)
        return torch.atan2(outside.norm(dim=1), inside.norm(dim=1))  # arccos loses precision near zero
