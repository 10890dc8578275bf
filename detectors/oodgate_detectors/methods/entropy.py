"""Entropy: -sum(p log p) in nats, where p is the softmax of the logits. It is also EPA without its angle."""

from torch import Tensor

from oodgate_detectors.detector import Detector
from oodgate_detectors.features import Features


class Entropy(Detector):
    name = "entropy"

    def score(self, x: Features) -> Tensor:
        return -(x.log_p.exp() * x.log_p).sum(1)
