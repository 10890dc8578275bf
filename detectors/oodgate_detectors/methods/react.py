"""ReAct: -logsumexp(W min(z, c) + b), where c is a percentile of all the fit images' activations.

z is the feature vector before the last linear layer, and W and b are that layer's weights and bias.

Sun, Guo and Li, 2021: https://arxiv.org/abs/2111.12797
"""

from typing import Self

import numpy as np
from torch import Tensor

from oodgate_detectors.detector import Detector
from oodgate_detectors.features import Features
from oodgate_detectors.fitset import FitSet

_SAMPLED_IMAGES = 4096  # millions of activations: the percentile has long since settled


class React(Detector):
    name = "react"
    ceiling: float

    @classmethod
    def fit(cls, data: FitSet) -> Self:
        return cls(float(np.percentile(data.sample(_SAMPLED_IMAGES).pooled.numpy(), data.options.react_percentile)))

    def clip(self, pooled: Tensor) -> Tensor:
        return pooled.clamp(max=self.ceiling)

    def score(self, x: Features) -> Tensor:
        return -x.head(self.clip(x.pooled)).logsumexp(1)
