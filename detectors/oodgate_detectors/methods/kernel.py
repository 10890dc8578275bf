"""Kernel ridge regression on the classes: minus the largest value that it gives any of them.

c is an image's whitened direction, as in `cosine`, and k(c, c') = exp(3 (c . c' - 1)). K holds k for every pair of
landmarks, which are fit images, and Y their classes, one-hot. The values are k(c, landmarks) inverse(K + 0.05 I) Y.
They fall to zero away from the fit images, and are low between classes too.

The user's outliers are landmarks of one more class, whose value is added to the score.
"""

import math
from typing import ClassVar, Self

import torch
from torch import Tensor
from torch.nn import functional

from oodgate_detectors.detector import Detector
from oodgate_detectors.features import Features
from oodgate_detectors.fitset import FitSet
from oodgate_detectors.methods.cosine import Cosine, ReferenceCosine

SHARPNESS, RIDGE = 3.0, 0.05
MOST_LANDMARKS, MOST_OUTLIERS = 3000, 500  # solving takes their square in memory


class Kernel(Detector):
    name = "kernel"
    space_method: ClassVar[type[Cosine]] = Cosine
    space: Cosine
    landmarks: Tensor
    coefficients: Tensor  # a column for each class, and a last one for outliers

    @classmethod
    def unsuitable(cls, data: FitSet) -> str | None:
        return cls.space_method.unsuitable(data)

    @classmethod
    def fit(cls, data: FitSet) -> Self:
        space, outlier_class = data.fitted(cls.space_method), len(data.head.bias)
        images, classes = data.balanced_sample(MOST_LANDMARKS)
        landmarks = space.directions(data.widened(images))
        if data.outliers is not None:
            outliers = data.widened(data.outliers[:: math.ceil(len(data.outliers) / MOST_OUTLIERS)])
            landmarks = torch.cat([landmarks, space.directions(outliers)])
            classes = torch.cat([classes, torch.full([len(outliers)], outlier_class)])
        similarities = _similarities(landmarks, landmarks)
        similarities.diagonal().add_(RIDGE)
        targets = functional.one_hot(classes, outlier_class + 1).double()
        return cls(space, landmarks, torch.linalg.solve(similarities, targets))

    def values(self, x: Features) -> Tensor:
        """Near 1 for the class that an image is plainly of, and near 0 for the rest."""
        return x.once(_values, self.space.directions(x), self.landmarks, self.coefficients)

    def score(self, x: Features) -> Tensor:
        values = self.values(x)
        return values[:, -1] - values[:, :-1].amax(1)


class ReferenceKernel(Kernel):
    """The same, on the reference encoder's features."""

    name, space_method = "reference-kernel", ReferenceCosine


def _values(directions: Tensor, landmarks: Tensor, coefficients: Tensor) -> Tensor:
    return _similarities(directions, landmarks) @ coefficients


def _similarities(directions: Tensor, landmarks: Tensor) -> Tensor:
    return (directions @ landmarks.T).sub_(1).mul_(SHARPNESS).exp_()
