"""Decoupled MaxLogit: -(lambda * max over classes c of cos(z, W[c]) + |z|).

z is the feature vector before the last linear layer, and W[c] is that layer's row for class c. The cosine carries most
of the signal, and on some models the norm points the wrong way. The default lambda is the one in the authors' own
library (https://github.com/HAIV-Lab/openhaiv), where the score is written cos + 0.002 |z|.

Zhang and Xiang, 2023: https://cvpr.thecvf.com/virtual/2023/poster/21982
"""

from typing import Self

from torch import Tensor

from oodgate_detectors.detector import Detector
from oodgate_detectors.features import Features
from oodgate_detectors.fitset import FitSet


class Dml(Detector):
    name = "dml"
    cosine_weight: float
    weight_norms: Tensor

    @classmethod
    def fit(cls, data: FitSet) -> Self:
        return cls(data.options.dml_lambda, data.head.weight.norm(dim=1).clamp(min=1e-12))

    def score(self, x: Features) -> Tensor:
        cosines = x.unit @ x.head.weight.T / self.weight_norms
        return -(self.cosine_weight * cosines.amax(1) + x.pooled.norm(dim=1))
