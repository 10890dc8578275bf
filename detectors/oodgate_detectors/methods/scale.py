"""SCALE: -logsumexp(W z exp(s) + b), where s is the sum of z over the sum of its largest entries.

z is the feature vector before the last linear layer, and W and b are that layer's weights and bias.

Xu et al., 2024: https://arxiv.org/abs/2310.00227
"""

from typing import Self

from torch import Tensor

from oodgate_detectors.detector import Detector
from oodgate_detectors.features import Features
from oodgate_detectors.fitset import FitSet


class Scale(Detector):
    name = "scale"
    largest: int

    @classmethod
    def unsuitable(cls, data: FitSet) -> str | None:
        return "it needs features that come out of a ReLU" if data.sample(64).pooled.min() < 0 else None

    @classmethod
    def fit(cls, data: FitSet) -> Self:
        width = data.head.weight.shape[1]
        return cls(max(1, width - round(width * data.options.scale_percentile / 100)))

    def score(self, x: Features) -> Tensor:
        ratio = x.pooled.sum(1) / x.pooled.topk(self.largest).values.sum(1).clamp(min=1e-12)
        return -x.head(x.pooled * ratio.exp()[:, None]).logsumexp(1)
