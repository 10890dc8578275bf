"""A weighted sum of standardised detectors that err on different images.

Means and spreads come from fit images held out of a trial fit, never from the images that set the threshold.
"""

from typing import Self

import numpy as np
import torch
from torch import Tensor

from oodgate_detectors.detector import Detector
from oodgate_detectors.features import Features
from oodgate_detectors.fitset import FitSet
from oodgate_detectors.methods.cosine import ReferenceCosine
from oodgate_detectors.methods.epa import Epa
from oodgate_detectors.methods.gen import Gen
from oodgate_detectors.methods.kernel import Kernel, ReferenceKernel
from oodgate_detectors.methods.rmds_plus import RmdsPlus
from oodgate_detectors.methods.stage import Flatness, StageDistance, StageRmds

# Each member's weight with 100 classes or fewer, and with 1,000 or more. With few, the danger is a new class from the
# same camera. A thousand classes cover most objects, and the danger is an image that shows none.
WEIGHTS: dict[type[Detector], tuple[float, float]] = {
    Epa: (1, 1.5),
    Gen: (0.5, 1),
    RmdsPlus: (1, 1),
    Kernel: (1, 0),
    StageRmds: (1, 0),
    Flatness: (0, 1),
    StageDistance: (0, 0.5),
    ReferenceKernel: (6, 1),
    ReferenceCosine: (1, 0),
}
_MORE_FOR_KERNEL_WITH_OUTLIERS = 1.5  # it is the member that learns from them
# A classifier is far too sure of its training images, which fit images often are. That would shrink the spread of the
# members that read its softmax, until they drowned out the rest. So probes may lie only this many spreads away.
_SOFTMAX_MEMBERS, _FURTHEST_PROBES = (Epa, Gen), 5
# Looking very ordinary to one member must not excuse an image that another finds strange.
LEAST_STANDARD_SCORE = -1.5


class Auto(Detector):
    name = "auto"
    members: tuple[Detector, ...]
    centres: Tensor
    spreads: Tensor
    weights: Tensor

    @classmethod
    def fit(cls, data: FitSet) -> Self:
        many = np.interp(np.log10(len(data.head.bias)), [2, 3], [0, 1])
        usual = {method: few + many * (most - few) for method, (few, most) in WEIGHTS.items()}
        if data.outliers is not None:
            usual[Kernel] += _MORE_FOR_KERNEL_WITH_OUTLIERS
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
        return cls(tuple(map(data.fitted, methods)), centres, spreads, weights / weights.sum())

    def standardised(self, x: Features) -> Tensor:
        scores = torch.stack([member.score(x) for member in self.members], 1)
        return ((scores - self.centres) / self.spreads).clamp(min=LEAST_STANDARD_SCORE)

    def score(self, x: Features) -> Tensor:
        return (self.standardised(x) * self.weights).sum(1)

    def parts(self, x: Features) -> dict[str, Tensor]:
        return {name: part for member in self.members for name, part in member.parts(x).items()}
