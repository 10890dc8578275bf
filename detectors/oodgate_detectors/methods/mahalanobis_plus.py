"""Mahalanobis++ (Mueller and Hein, 2025): Mahalanobis on z/|z|.

A few images make a poor class mean, so each is drawn towards what the class's row of W predicts for it, with the
weight of `mean_prior` images. That also gives a mean to classes with no image. `mean_prior=0` is the paper's method.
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
        gram = directions.T @ (counts * directions) + _RIDGE * torch.eye(directions.shape[1])
        slope = torch.linalg.solve(gram, directions.T @ (moments.class_sums - counts * moments.mean))
        means = (moments.class_sums + prior * (moments.mean + directions @ slope)) / (counts + prior).clamp(min=1e-12)
        return cls.around(means, counts[:, 0] + prior > 0, moments, data.options.shrinkage)

    def score(self, x: Features) -> Tensor:
        return self.distance(x.unit)
