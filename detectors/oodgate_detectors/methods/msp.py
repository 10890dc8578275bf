"""Maximum softmax probability: -max(p), where p is the softmax of the logits.

Hendrycks and Gimpel, 2017: https://arxiv.org/abs/1610.02136
"""

from torch import Tensor

from oodgate_detectors.detector import Detector
from oodgate_detectors.features import Features


class Msp(Detector):
    name = "msp"

    def score(self, x: Features) -> Tensor:
        return -x.log_p.amax(1).exp()
