"""RMDS++: the Mahalanobis++ score, less the squared distance of z / |z| under one Gaussian for all classes.

z is the feature vector before the last linear layer.

Ren et al., 2021: https://arxiv.org/abs/2106.09022
Mueller and Hein, 2025: https://arxiv.org/abs/2505.18032
"""

from typing import Self

from torch import Tensor

from oodgate_detectors.detector import Detector
from oodgate_detectors.features import Features
from oodgate_detectors.fitset import FitSet
from oodgate_detectors.methods.mahalanobis_plus import MahalanobisPlus


class RmdsPlus(Detector):
    name = "rmds++"
    by_class: MahalanobisPlus
    background_whitener: Tensor

    @classmethod
    def unsuitable(cls, data: FitSet) -> str | None:
        return data.lacks_two_classes

    @classmethod
    def fit(cls, data: FitSet) -> Self:
        return cls(data.fitted(MahalanobisPlus), data.unit.whitener(data.unit.principal, data.options.shrinkage))

    def score(self, x: Features) -> Tensor:
        return self.by_class.score(x) - ((x.unit - self.by_class.mean) @ self.background_whitener).square().sum(1)
