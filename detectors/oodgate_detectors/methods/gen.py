"""Generalised entropy: the sum of (p (1 - p))^0.1 over the 100 largest p, where p is the softmax of the logits.

Liu, Lochman and Zach, "GEN: Pushing the Limits of Softmax-Based Out-of-Distribution Detection", 2023.
"""

import torch
from torch import Tensor

from oodgate_detectors.detector import Detector
from oodgate_detectors.features import Features

GAMMA, CLASSES = 0.1, 100


class Gen(Detector):
    name = "gen"

    def score(self, x: Features) -> Tensor:
        log_p = x.log_p.topk(min(CLASSES, x.log_p.shape[1])).values
        # The winner's 1 - p rounds to nothing when the model is sure, so add up the other classes instead.
        winner_rest = x.log_p.scatter(1, x.log_p.argmax(1, keepdim=True), -torch.inf).logsumexp(1, keepdim=True)
        log_rest = torch.cat([winner_rest, (-log_p[:, 1:].exp()).log1p()], 1)
        return (GAMMA * (log_p + log_rest)).exp().sum(1)
