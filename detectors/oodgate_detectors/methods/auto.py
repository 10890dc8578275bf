"""A weighted sum of standardised detectors that err on different images.

Means and spreads come from fit images held out of a trial fit, never from the images that set the threshold.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor
from torch.nn import functional

from oodgate_detectors.detector import Detector
from oodgate_detectors.features import Features
from oodgate_detectors.fitset import FitSet
from oodgate_detectors.methods.epa import Epa
from oodgate_detectors.methods.gen import Gen
from oodgate_detectors.methods.rmds_plus import RmdsPlus
from oodgate_detectors.methods.scale import Scale
from oodgate_detectors.methods.stage import Flatness, StageDistance

WEIGHTS: dict[type[Detector], float] = {
    Epa: 1.0,
    RmdsPlus: 1.0,
    Gen: 1.0,
    Flatness: 1.0,
    StageDistance: 0.5,
    Scale: 0.0,
}
# Looking very ordinary to one member must not excuse an image that another finds strange.
LEAST_STANDARD_SCORE = -1.5
_PRIOR_STRENGTH = 2.0


@dataclass(frozen=True)
class Auto(Detector):
    name = "auto"
    members: tuple[Detector, ...]
    centres: Tensor
    spreads: Tensor
    weights: Tensor

    @classmethod
    def fit(cls, data: FitSet) -> Self:
        methods = [method for method in WEIGHTS if not method.unsuitable(data)]
        smaller, held_out = data.trial
        members = tuple(smaller.fitted(method) for method in methods)
        scores = torch.stack([member.score(held_out) for member in members], 1)
        weights = torch.tensor([WEIGHTS[method] for method in methods], dtype=torch.float64)
        trial = cls(members, scores.mean(0), scores.std(0).clamp(min=1e-6), weights)
        if data.outliers is not None:
            weights = _reweigh(weights, trial.standardised(held_out), trial.standardised(data.widened(data.outliers)))
        used = weights > 0
        members = tuple(data.fitted(method) for method, use in zip(methods, used, strict=True) if use)
        return cls(members, trial.centres[used], trial.spreads[used], weights[used] / weights.sum())

    def standardised(self, x: Features) -> Tensor:
        scores = torch.stack([member.score(x) for member in self.members], 1)
        return ((scores - self.centres) / self.spreads).clamp(min=LEAST_STANDARD_SCORE)

    def score(self, x: Features) -> Tensor:
        return (self.standardised(x) * self.weights).sum(1)

    def parts(self, x: Features) -> dict[str, Tensor]:
        return {name: part for member in self.members for name, part in member.parts(x).items()}


def _reweigh(prior: Tensor, inliers: Tensor, outliers: Tensor) -> Tensor:
    """Logistic regression that stays near the usual weights, and above a quarter of them for outliers unlike these."""

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        point = torch.tensor(values, requires_grad=True)
        weights, offset = point[:-1], point[-1]
        errors = functional.softplus(inliers @ weights + offset).mean()
        errors = errors + functional.softplus(-(outliers @ weights + offset)).mean()
        total = min(len(inliers), len(outliers)) * errors + _PRIOR_STRENGTH * (weights - prior / 2).square().sum()
        return total.item(), torch.autograd.grad(total, point)[0].numpy()

    bounds = [(weight / 8, None) for weight in prior.tolist()] + [(None, None)]
    with torch.enable_grad():
        return torch.tensor(minimize(loss, [*(prior / 2).tolist(), 0.0], jac=True, bounds=bounds).x[:-1])
