"""Plain torch in fp32: for models that cannot be compiled, and for jobs too short to be worth compiling."""

import copy

import torch
from torch import Tensor

from oodgate.engine.runtimes.base import Encoded, Runtime, stacked
from oodgate.model.classifier import Classifier
from oodgate.processes import usable_cores


class EagerRuntime(Runtime):
    name = "eager"

    def __init__(self, classifier: Classifier, device: torch.device, batch_size: int) -> None:
        super().__init__(device, [batch_size])
        self._backbone = copy.deepcopy(classifier.backbone).to(device)
        self.torch_threads = usable_cores()

    def encode(self, images: list[Tensor]) -> Encoded:
        return Encoded.of(*self._backbone(stacked(images, self.device)))
