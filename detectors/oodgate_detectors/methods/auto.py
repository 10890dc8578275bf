"""A weighted sum of standardised detectors that err on different images.

Means and spreads come from fit images held out of a trial fit, never from the images that set the threshold.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from oodgate_detectors.detector import Detector
from oodgate_detectors.features import Features
from oodgate_detectors.fitset import FitSet
from oodgate_detectors.methods.angle import Angle
from oodgate_detectors.methods.epa import Epa
from oodgate_detectors.methods.gen import Gen
from oodgate_detectors.methods.mahalanobis_plus import MahalanobisPlus
from oodgate_detectors.methods.rmds_plus import RmdsPlus
from oodgate_detectors.methods.stage import Flatness, StageDistance

# Each member's weight with 10 classes or fewer, and with 1,000 or more. A softmax over few classes says little.
WEIGHTS: dict[type[Detector], tuple[float, float]] = {
    Epa: (0, 1.5),
    Gen: (0, 1),
    Angle: (0.5, 0),
    MahalanobisPlus: (1, 0),
    RmdsPlus: (1, 1),
    Flatness: (0.25, 1),
    StageDistance: (0.25, 0.5),
}
# A classifier is far too sure of its training images, which fit images often are. That would shrink the spread of the
# members that read its softmax, until they drowned out the rest. So probes may lie only this many spreads away.
_SOFTMAX_MEMBERS, _FURTHEST_PROBES = (Epa, Gen), 5
# Looking very ordinary to one member must not excuse an image that another finds strange.
LEAST_STANDARD_SCORE = -1.5
_TUNING_STEPS, _ENOUGH_EVIDENCE = 3, 2.5


@dataclass(frozen=True)
class Auto(Detector):
    name = "auto"
    members: tuple[Detector, ...]
    centres: Tensor
    spreads: Tensor
    weights: Tensor

    @classmethod
    def fit(cls, data: FitSet) -> Self:
        many = np.interp(np.log10(len(data.head.bias)), [1, 3], [0, 1])
        usual = {method: few + many * (most - few) for method, (few, most) in WEIGHTS.items()}
        smaller, held_out = data.trial
        methods = [method for method, weight in usual.items() if weight and not method.unsuitable(smaller)]
        weights = torch.tensor([usual[method] for method in methods], dtype=torch.float64)

        members = tuple(smaller.fitted(method) for method in methods)
        scores = torch.stack([member.score(held_out) for member in members], 1)
        centres, spreads = scores.mean(0), scores.std(0).clamp(min=1e-6)
        for index, member in enumerate(members):
            if data.probes is not None and isinstance(member, _SOFTMAX_MEMBERS):
                reach = member.score(data.widened(data.probes)).mean() - centres[index]
                spreads[index] = spreads[index].clamp(min=reach / _FURTHEST_PROBES)
        trial = cls(members, centres, spreads, weights)
        if data.outliers is not None:
            weights = _reweigh(
                weights, members, trial.standardised(held_out), trial.standardised(data.widened(data.outliers))
            )
        return cls(tuple(map(data.fitted, methods)), centres, spreads, weights / weights.sum())

    def standardised(self, x: Features) -> Tensor:
        scores = torch.stack([member.score(x) for member in self.members], 1)
        return ((scores - self.centres) / self.spreads).clamp(min=LEAST_STANDARD_SCORE)

    def score(self, x: Features) -> Tensor:
        return (self.standardised(x) * self.weights).sum(1)

    def parts(self, x: Features) -> dict[str, Tensor]:
        return {name: part for member in self.members for name, part in member.parts(x).items()}


def _reweigh(weights: Tensor, members: tuple[Detector, ...], inliers: Tensor, outliers: Tensor) -> Tensor:
    """Turns one member up or down at a time, while that catches more of the outliers than luck would.

    A free regression does worse than no tuning: it trusts the softmax members, which fit images flatter.
    """

    def caught(candidate: Tensor) -> Tensor:
        return outliers @ candidate > (inliers @ candidate).quantile(0.95)

    def evidence(candidate: Tensor) -> float:
        changes = caught(candidate).int() - caught(weights).int()
        return float(changes.sum() / changes.abs().sum().clamp(min=1).sqrt())  # McNemar's z

    for _ in range(_TUNING_STEPS):
        candidates = [
            weights * torch.ones_like(weights).index_fill(0, torch.tensor(index), factor)
            for index, member in enumerate(members)
            for factor in ([1 / 3] if isinstance(member, _SOFTMAX_MEMBERS) else [1 / 3, 3])
        ]
        best = max(candidates, key=evidence)
        if evidence(best) < _ENOUGH_EVIDENCE:
            break
        weights = best
    return weights
