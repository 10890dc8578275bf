"""Plain torch in fp32: for models that cannot be compiled, and for jobs too short to be worth compiling."""

import copy

import torch
from torch import Tensor

from oodgate.engine.cuda.memory import half_of_what_is_free, sizes_up_to, that_fit
from oodgate.engine.runtimes.base import Encoded, Runtime, stacked
from oodgate.model.samples import sample_pixels
from oodgate.model.stored import AnyClassifier
from oodgate.processes import usable_cores


class EagerRuntime(Runtime):
    name = "eager"

    def __init__(self, classifier: AnyClassifier, device: torch.device, batch_size: int) -> None:
        super().__init__(device, [batch_size])
        self._backbone = copy.deepcopy(classifier.backbone).to(device)
        self.torch_threads = usable_cores()

    def encode(self, images: list[Tensor]) -> Encoded:
        return Encoded.of(*self._backbone(stacked(images, self.device)))


class EagerGpuRuntime(EagerRuntime):
    def __init__(self, classifier: AnyClassifier, device: torch.device, batch_size: int) -> None:
        """Takes the largest batch that fits, up to `batch_size`."""
        super().__init__(classifier, device, batch_size)
        image = sample_pixels(classifier.preprocessing, 1)[0]
        with half_of_what_is_free(device):
            size, _ = next(that_fit(sizes_up_to(batch_size), lambda size: self.encode([image] * size)))
        self.batch_sizes = [size]
