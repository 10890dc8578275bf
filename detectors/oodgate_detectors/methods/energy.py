"""Energy (Liu et al., 2020): -logsumexp(l)."""

from torch import Tensor

from oodgate_detectors.detector import Detector
from oodgate_detectors.features import Features


class Energy(Detector):
    name = "energy"

    def score(self, x: Features) -> Tensor:
        return -x.logits.logsumexp(1)
