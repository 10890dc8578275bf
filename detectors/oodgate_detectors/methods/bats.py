"""BATS: -logsumexp(W clamp(z) + b), each channel being clamped to its mean +- lambda standard deviations.

z is the feature vector before the last linear layer, and W and b are that layer's weights and bias.
The paper reads the means and deviations from the last BatchNorm. Here they come from the fit set, since many models
have none.

Zhu et al., "Boosting Out-of-distribution Detection with Typical Features", 2022.
"""

from typing import Self

from torch import Tensor

from oodgate_detectors.detector import Detector
from oodgate_detectors.features import Features
from oodgate_detectors.fitset import FitSet


class Bats(Detector):
    name = "bats"
    low: Tensor
    high: Tensor

    @classmethod
    def fit(cls, data: FitSet) -> Self:
        mean = data.pooled.mean
        reach = data.options.bats_lambda * data.pooled.variances.clamp(min=0).sqrt()
        return cls(mean - reach, mean + reach)

    def score(self, x: Features) -> Tensor:
        return -x.head(x.pooled.clamp(self.low, self.high)).logsumexp(1)
