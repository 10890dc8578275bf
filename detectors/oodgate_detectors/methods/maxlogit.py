"""MaxLogit (Hendrycks et al., 2022): -max l."""

from torch import Tensor

from oodgate_detectors.detector import Detector
from oodgate_detectors.features import Features


class MaxLogit(Detector):
    name = "maxlogit"

    def score(self, x: Features) -> Tensor:
        return -x.logits.amax(1)
