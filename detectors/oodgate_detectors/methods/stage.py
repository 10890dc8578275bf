"""Scores from an earlier stage of the network, which sees texture and layout that the last one has discarded.

They are weak alone. They earn their place in `auto` by erring on other images than the rest do.
"""

from typing import Self

from torch import Tensor
from torch.nn import functional

from oodgate_detectors.detector import Detector
from oodgate_detectors.features import Features
from oodgate_detectors.fitset import FitSet
from oodgate_detectors.methods.mahalanobis import Mahalanobis, whitened


class _StageDetector(Detector):
    @classmethod
    def unsuitable(cls, data: FitSet) -> str | None:
        return None if data.sample(1).stage.shape[1] else "timm lists no earlier stage for this model"


class Flatness(_StageDetector):
    """log(|channel means| / |spatial deviations|). An object makes channels fire in one place; a texture, all over."""

    name = "stage-flatness"
    typical_deviation: Tensor

    @classmethod
    def fit(cls, data: FitSet) -> Self:
        return cls(floored(data.sample(4096).stage.chunk(2, 1)[1].mean(0)))

    def score(self, x: Features) -> Tensor:
        means, deviations = ((half / self.typical_deviation).norm(dim=1) + 1e-6 for half in x.stage.chunk(2, 1))
        return (means / deviations).log()


class StageDistance(_StageDetector):
    """The log Mahalanobis distance of the stage's statistics, rescaled and then normalised, under one Gaussian."""

    name = "stage-distance"
    spread: Tensor
    mean: Tensor
    whitener: Tensor

    @classmethod
    def fit(cls, data: FitSet) -> Self:
        spread = floored(data.sample(4096).stage.std(0))
        moments = data.moments(lambda x: _unit(x.stage, spread))
        return cls(spread, moments.mean, moments.whitener(moments.principal, data.options.shrinkage))

    def score(self, x: Features) -> Tensor:
        return self.distance(x).log()

    def unit(self, x: Features) -> Tensor:
        return x.once(_unit, x.stage, self.spread)

    def distance(self, x: Features) -> Tensor:
        return x.once(whitened, self.unit(x), self.mean, self.whitener).norm(dim=1)


class StageRmds(_StageDetector):
    """The squared distance of the same statistics to the nearest class, less that under the one Gaussian.

    Fine-tuning leaves this stage nearly as it was, so it still tells apart what the last one has merged.
    """

    name = "stage-rmds"
    by_class: Mahalanobis
    overall: StageDistance

    @classmethod
    def unsuitable(cls, data: FitSet) -> str | None:
        return super().unsuitable(data) or data.lacks_two_classes

    @classmethod
    def fit(cls, data: FitSet) -> Self:
        overall = data.fitted(StageDistance)
        return cls(Mahalanobis.of(data.moments(overall.unit), data.options.shrinkage), overall)

    def white(self, x: Features) -> Tensor:
        return self.by_class.white(x, self.overall.unit(x))

    def score(self, x: Features) -> Tensor:
        return self.by_class.distance(self.white(x)) - self.overall.distance(x).square()


def _unit(stage: Tensor, spread: Tensor) -> Tensor:
    return functional.normalize(stage / spread)


def floored(scales: Tensor) -> Tensor:
    """A channel that is all but dead must not have its rounding noise magnified."""
    return scales.clamp(min=0.01 * scales.mean() + 1e-12)
