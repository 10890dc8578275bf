"""Virtual-logit matching (Wang et al., 2022): alpha * residual - logsumexp(l).

alpha = mean max l / mean residual over the fit set.
"""

from dataclasses import dataclass
from typing import Self

from torch import Tensor

from oodgate_detectors.detector import Detector
from oodgate_detectors.features import Features
from oodgate_detectors.fitset import FitSet
from oodgate_detectors.methods.energy import Energy
from oodgate_detectors.methods.residual import Residual


@dataclass(frozen=True)
class Vim(Detector):
    name = "vim"
    residual: Residual
    alpha: float

    @classmethod
    def fit(cls, data: FitSet) -> Self:
        residual = data.fitted(Residual)
        return cls(residual, float(data.each(lambda x: x.logits.amax(1)).mean() / data.each(residual.score).mean()))

    def score(self, x: Features) -> Tensor:
        return self.alpha * self.residual.score(x) + Energy().score(x)

    def parts(self, x: Features) -> dict[str, Tensor]:
        return self.residual.parts(x) | Energy().parts(x)
