"""The backbone compiled in fp16, and replayed as a CUDA graph."""

import copy
import sys

import torch
from torch import Tensor
from torch._inductor import config as inductor

from oodgate.engine.cuda.graphs import Graphed
from oodgate.engine.runtimes.base import Encoded, Runtime, stacked
from oodgate.model.classifier import Classifier
from oodgate.model.samples import sample_pixels
from oodgate.processes import usable_cores

_MOST_COMPILE_WORKERS = 16


class CudaGraphRuntime(Runtime):
    name = "cuda-graphs"
    precision = "fp16"
    lanes = 2  # one scores its results while the other's batch runs

    def __init__(self, classifier: Classifier, device: torch.device, batch_sizes: list[int]) -> None:
        # Inductor would start a worker for each of the host's cores, whatever the container's quota.
        inductor.compile_threads = min(usable_cores(), _MOST_COMPILE_WORKERS)
        sys.setswitchinterval(2e-4)  # threads that feed the GPU must not wait 5 ms for the interpreter
        self._backbone = copy.deepcopy(classifier.backbone).to(device)  # the graphs use its memory without owning it
        self._backbone.cast(torch.float16)
        example = sample_pixels(classifier.preprocessing, 1).to(device)
        self._graphs = Graphed(torch.compile(self._backbone, dynamic=False), [example], batch_sizes)
        super().__init__(device, self._graphs.sizes)

    def encode(self, images: list[Tensor]) -> Encoded:
        return Encoded.of(*self._graphs(stacked(images, self.device)))
