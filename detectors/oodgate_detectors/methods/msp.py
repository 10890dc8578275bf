"""Maximum softmax probability (Hendrycks and Gimpel, 2017): -max p."""

from torch import Tensor

from oodgate_detectors.detector import Detector
from oodgate_detectors.features import Features


class Msp(Detector):
    name = "msp"

    def score(self, x: Features) -> Tensor:
        return -x.log_p.amax(1).exp()
