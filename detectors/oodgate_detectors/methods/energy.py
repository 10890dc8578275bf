"""Energy: -logsumexp(l), where l is the vector of logits.

Liu et al., "Energy-based Out-of-distribution Detection", 2020.
"""

from torch import Tensor

from oodgate_detectors.detector import Detector
from oodgate_detectors.features import Features


class Energy(Detector):
    name = "energy"

    def score(self, x: Features) -> Tensor:
        return -x.logits.logsumexp(1)
