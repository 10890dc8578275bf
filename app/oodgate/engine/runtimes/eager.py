"""Plain torch in fp32, for models that cannot be compiled."""

import copy

import torch
from torch import Tensor

from oodgate.engine.runtimes.base import Outputs, Runtime
from oodgate.model.classifier import Classifier
from oodgate.processes import usable_cores
from oodgate_detectors.detector import Detector


class EagerRuntime(Runtime):
    name = "eager"

    def __init__(self, classifier: Classifier, detector: Detector, device: torch.device, batch_size: int) -> None:
        super().__init__(classifier, detector, device, batch_size)
        self._backbone = copy.deepcopy(classifier.backbone).to(device)
        self.torch_threads = usable_cores()

    def run(self, images: list[Tensor]) -> Outputs:
        return self.read_out(*self._backbone(self.stacked(images)))
