"""From a runtime's features to class probabilities and an OOD score."""

import copy
import logging
from typing import NamedTuple

import torch
from torch import Tensor

from oodgate.engine.cuda.graphs import BatchFunction, Graphed
from oodgate.engine.cuda.memory import sizes_up_to
from oodgate.engine.runtimes.base import Encoded
from oodgate_detectors.detector import Detector
from oodgate_detectors.features import Features, Head

logger = logging.getLogger(__name__)


class Scores(NamedTuple):
    log_p: Tensor  # images x classes
    ood: Tensor
    doubt: Tensor
    kind: Tensor  # the number of the named unknown kind that each image resembles, or 0


class Scorer:
    """The classifier's last layer and the serving detectors, in fp32 whatever the runtime's precision."""

    def __init__(self, head: Head, detector: Detector, doubt: Detector | None, device: torch.device) -> None:
        """The detectors' tensors are already on the device."""
        self._head = Head(head.weight.to(device), head.bias.to(device))
        self._detector, self._doubt = detector, doubt
        self._run: BatchFunction = self._score

    def __call__(self, encoded: Encoded) -> Scores:
        return Scores(*self._run(encoded.pooled, encoded.stage, encoded.reference))

    def parts(self, encoded: Encoded, row: int) -> dict[str, float]:
        """What one image's score is made of."""
        features = Features(encoded.pooled, encoded.stage, self._head, encoded.reference)[row : row + 1]
        return {name: value.item() for name, value in self._detector.parts(features).items()}

    def captured(self, example: Encoded, batch_size: int) -> Scorer:
        """Returns a scorer whose dozens of small GPU launches are one. `example` is one image's features."""
        try:
            graphs = Graphed(self._score, [example.pooled, example.stage, example.reference], sizes_up_to(batch_size))
        except RuntimeError as error:
            logger.warning("The detector cannot be captured as a CUDA graph, and will run eagerly: %s", error)
            return self
        captured = copy.copy(self)
        captured._run = graphs
        return captured if batch_size in graphs.sizes else self

    def _score(self, pooled: Tensor, stage: Tensor, reference: Tensor) -> Scores:
        features = Features(pooled, stage, self._head, reference)
        ood, kind = self._detector.score_and_kind(features)
        return Scores(features.log_p, ood, self._doubt.score(features) if self._doubt else torch.zeros_like(ood), kind)
