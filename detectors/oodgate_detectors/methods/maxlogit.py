"""MaxLogit: -max(l), where l is the vector of logits.

Hendrycks et al., 2022: https://arxiv.org/abs/1911.11132
"""

from torch import Tensor

from oodgate_detectors.detector import Detector
from oodgate_detectors.features import Features


class MaxLogit(Detector):
    name = "maxlogit"

    def score(self, x: Features) -> Tensor:
        return -x.logits.amax(1)
