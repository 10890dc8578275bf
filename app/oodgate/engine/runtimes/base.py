"""What every runtime has in common."""

import itertools
import threading
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from oodgate.engine.task import Task
from oodgate.errors import ModelError
from oodgate.model.classifier import Classifier
from oodgate.model.samples import relative_error, sample_pixels
from oodgate_detectors.detector import Detector
from oodgate_detectors.features import Features, Head


class Outputs(NamedTuple):
    """A row for each image, on the runtime's device."""

    pooled: Tensor
    stage: Tensor
    maps: Tensor
    log_p: Tensor
    scores: Tensor


class BatchDecoder(Protocol):
    def decode(self, tasks: list[Task]) -> list[Tensor]:
        """The pixels of each, on the device. Raises ValueError if it cannot take all of them."""


class Runtime(ABC):
    name: str
    precision = "fp32"
    lanes = 1  # how many threads should be calling run(), to keep the hardware busy
    torch_threads = 1  # for each of them
    batch_decoders: Sequence[BatchDecoder] = ()

    def __init__(self, classifier: Classifier, detector: Detector, device: torch.device, batch_size: int) -> None:
        """The detector's tensors are already on the device."""
        self.classifier, self.detector, self.device, self.batch_size = classifier, detector, device, batch_size
        head = classifier.backbone.head
        self.head = Head(head.weight.to(device), head.bias.to(device))
        self.backbone_lock = threading.Lock()  # for classifier.backbone, which stays on the CPU

    @abstractmethod
    def run(self, images: list[Tensor]) -> Outputs:
        """At most `batch_size` images. The result may be used on the default stream."""

    def read_out(self, pooled: Tensor, stage: Tensor, maps: Tensor) -> Outputs:
        """The head and the detector, in fp32 whatever the backbone's precision."""
        features = Features(pooled, stage, self.head)
        return Outputs(pooled, stage, maps, features.log_p, self.detector.score(features))

    def stacked(self, images: list[Tensor]) -> Tensor:
        runs = itertools.groupby(images, key=lambda image: image.is_cpu)
        return torch.cat([torch.stack(list(run)).to(self.device) for _, run in runs])

    def check_against_torch(self, tolerance: float) -> None:
        pixels = sample_pixels(self.classifier.preprocessing, min(2, self.batch_size))
        pooled, stage, _ = self.classifier.backbone(pixels)
        outputs = self.run(list(pixels))
        for error in relative_error(outputs.pooled, pooled), relative_error(outputs.stage, stage):
            if not error <= tolerance:
                raise ModelError(f"The {self.name} runtime's features differ from torch's by {error:.2%}.")
