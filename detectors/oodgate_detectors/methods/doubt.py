"""How likely the classifier's answer is to be wrong: the strongest rival class's vote, less the answer's own.

Each class's vote is half its softmax probability, plus what other classifiers that were fitted on the fit images give
it: the `kernel` values, the whitened cosines at the earlier stage, and three times the `reference-kernel` values.
It ranks answers for the promise on errors.
"""

from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from oodgate_detectors.detector import Detector
from oodgate_detectors.features import Features
from oodgate_detectors.fitset import FitSet
from oodgate_detectors.methods.kernel import MOST_LANDMARKS, Kernel, ReferenceKernel
from oodgate_detectors.methods.stage import StageRmds

_SOFTMAX_WEIGHT, _REFERENCE_WEIGHT = 0.5, 3.0
_IMAGES_A_CLASS = 8  # with fewer, the other classifiers are much worse than the one that they would check


class Doubt(Detector):
    name = "doubt"
    kernel: Kernel | None = None
    stage: StageRmds | None = None
    reference: Kernel | None = None

    @classmethod
    def fit(cls, data: FitSet) -> Self:
        counts = data.unit.class_counts
        if counts.min() == 0 or min(len(data), MOST_LANDMARKS) < _IMAGES_A_CLASS * len(counts):
            return cls()
        stage = None if StageRmds.unsuitable(data) else data.fitted(StageRmds)
        return cls(
            data.fitted(Kernel), stage, None if ReferenceKernel.unsuitable(data) else data.fitted(ReferenceKernel)
        )

    def score(self, x: Features) -> Tensor:
        answer = x.logits.argmax(1, keepdim=True)
        votes = self._votes(x)
        return votes.scatter(1, answer, -torch.inf).amax(1) - votes.gather(1, answer)[:, 0]

    def _votes(self, x: Features) -> Tensor:
        if self.kernel is None:
            return x.logits  # probabilities alone would round to ties
        votes = _SOFTMAX_WEIGHT * x.log_p.exp() + self.kernel.values(x)[:, :-1]
        if self.stage:
            centres = functional.normalize(self.stage.by_class.centres)
            votes = votes + functional.normalize(self.stage.white(x)) @ centres.T
        if self.reference:
            votes = votes + _REFERENCE_WEIGHT * self.reference.values(x)[:, :-1]
        return votes
