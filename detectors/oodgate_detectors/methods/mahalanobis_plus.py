"""Mahalanobis++: the squared Mahalanobis distance from z / |z| to the nearest class mean.

z is the feature vector before the last linear layer. A few images make a poor class mean, so each mean is drawn
towards a prediction from that layer's row of weights for the class, with the weight of `mean_prior` images. The
prediction is a ridge regression over all classes. It also gives a mean to a class with no image.
`mean_prior=0` is the paper's method.

Mueller and Hein, 2025: https://arxiv.org/abs/2505.18032
"""

from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from oodgate_detectors.features import Features
from oodgate_detectors.fitset import FitSet
from oodgate_detectors.methods.mahalanobis import Mahalanobis

_RIDGE = 3.0


class MahalanobisPlus(Mahalanobis):
    name = "mahalanobis++"

    @classmethod
    def fit(cls, data: FitSet) -> Self:
        moments, prior = data.unit, data.options.mean_prior
        counts = moments.class_counts
        directions = functional.normalize(data.head.weight - data.head.weight.mean(0))
        directions = torch.linalg.qr(directions.T, mode="r").R.T  # the same rows, in no more columns than classes
        gram = directions.T @ (counts * directions) + _RIDGE * torch.eye(directions.shape[1])
        slope = torch.linalg.solve(gram, directions.T @ (moments.class_sums - counts * moments.mean))
        means = (moments.class_sums + prior * (moments.mean + directions @ slope)) / (counts + prior).clamp(min=1e-12)
        return cls.around(means, counts[:, 0] + prior > 0, moments, data.options.shrinkage)

    def score(self, x: Features) -> Tensor:
        return self.distance(self.white(x, x.unit))
