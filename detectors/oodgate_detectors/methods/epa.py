"""EPA: beta * theta + H.

theta is the angle between z - o and the fit set's principal subspace. z is the feature vector before the last linear
layer, and o is the point at which every logit is zero. H is the entropy of the softmax. beta = max H / min theta over
the fit set, which puts the two on one scale.

Zhang et al., "EPA: Neural Collapse Inspired Robust Out-of-Distribution Detector".
"""

from typing import Self

from torch import Tensor

from oodgate_detectors.detector import Detector
from oodgate_detectors.features import Features
from oodgate_detectors.fitset import FitSet
from oodgate_detectors.methods.angle import Angle
from oodgate_detectors.methods.entropy import Entropy
from oodgate_detectors.methods.residual import Residual

# One odd image can claim an eigenvector and so have no angle at all. Ordinary sets have a least angle above this.
LEAST_SHARE_OF_MEDIAN_ANGLE = 0.25


class Epa(Detector):
    name = "epa"
    angle: Angle
    beta: float

    @classmethod
    def fit(cls, data: FitSet) -> Self:
        return cls.balanced(data.fitted(Angle), data)

    @classmethod
    def balanced(cls, angle: Angle, data: FitSet) -> Self:
        angles = data.each(angle.score)
        least = angles.min().clamp(min=LEAST_SHARE_OF_MEDIAN_ANGLE * angles.median())
        return cls(angle, float(data.each(Entropy().score).max() / least))

    def score(self, x: Features) -> Tensor:
        return self.beta * self.angle.score(x) + Entropy().score(x)

    def parts(self, x: Features) -> dict[str, Tensor]:
        return {"angle": self.angle.score(x), "entropy": Entropy().score(x)}


class CentredEpa(Epa):
    """The ablation that takes the mean feature as the origin."""

    name = "epa-centred"

    @classmethod
    def fit(cls, data: FitSet) -> Self:
        return cls.balanced(Angle(Residual.about(data.pooled.mean, data)), data)
