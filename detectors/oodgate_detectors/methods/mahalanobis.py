"""Mahalanobis: the least, over classes c, of (z - m[c])' inverse(S) (z - m[c]).

z is the feature vector before the last linear layer, and m[c] is its mean over the fit images of class c.
S is the covariance about those means, pooled over all classes and shrunk towards a sphere.

Lee et al., 2018: https://arxiv.org/abs/1807.03888
"""

from functools import cached_property
from typing import Self

from torch import Tensor

from oodgate_detectors.detector import Detector
from oodgate_detectors.features import Features
from oodgate_detectors.fitset import FitSet
from oodgate_detectors.moments import Moments


class Mahalanobis(Detector):
    name = "mahalanobis"
    mean: Tensor
    whitener: Tensor
    centres: Tensor  # class means, centred and whitened

    @classmethod
    def fit(cls, data: FitSet) -> Self:
        return cls.of(data.pooled, data.options.shrinkage)

    @classmethod
    def of(cls, moments: Moments, shrinkage: float | None) -> Self:
        means = moments.class_sums / moments.class_counts.clamp(min=1)
        return cls.around(means, moments.class_counts[:, 0] > 0, moments, shrinkage)

    @classmethod
    def around(cls, class_means: Tensor, known: Tensor, moments: Moments, shrinkage: float | None) -> Self:
        whitener = moments.whitener(moments.about_classes(class_means), shrinkage)
        return cls(moments.mean, whitener, (class_means[known] - moments.mean) @ whitener)

    def white(self, x: Features, rows: Tensor) -> Tensor:
        """`rows` are a view of x."""
        return x.once(whitened, rows, self.mean, self.whitener)

    def distance(self, white: Tensor) -> Tensor:
        # The expanded square finds the nearest centre quickly, but cancels too much to be the distance.
        nearest = (white @ self.centres.T - self._half_squared_norms).argmax(1)
        return (white - self.centres[nearest]).square().sum(1)

    @cached_property
    def _half_squared_norms(self) -> Tensor:
        return self.centres.square().sum(1) / 2

    def score(self, x: Features) -> Tensor:
        return self.distance(self.white(x, x.pooled))


def whitened(rows: Tensor, mean: Tensor, whitener: Tensor) -> Tensor:
    return (rows - mean) @ whitener
