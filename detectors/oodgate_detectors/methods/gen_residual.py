"""The `gen` score times the `residual` score.

Liu, Lochman and Zach, "GEN: Pushing the Limits of Softmax-Based Out-of-Distribution Detection", 2023.
"""

from typing import Self

from torch import Tensor

from oodgate_detectors.detector import Detector
from oodgate_detectors.features import Features
from oodgate_detectors.fitset import FitSet
from oodgate_detectors.methods.gen import Gen
from oodgate_detectors.methods.residual import Residual


class GenResidual(Detector):
    name = "gen-residual"
    residual: Residual

    @classmethod
    def fit(cls, data: FitSet) -> Self:
        return cls(data.fitted(Residual))

    def score(self, x: Features) -> Tensor:
        return Gen().score(x) * self.residual.score(x)

    def parts(self, x: Features) -> dict[str, Tensor]:
        return Gen().parts(x) | self.residual.parts(x)
