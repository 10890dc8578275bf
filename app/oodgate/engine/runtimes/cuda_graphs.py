"""The backbone compiled in fp16, and replayed as a CUDA graph."""

import copy
import sys

import torch
from torch import Tensor
from torch._inductor import config as inductor

from oodgate.engine.cuda.graphs import Graphed
from oodgate.engine.cuda.memory import half_of_what_is_free, sizes_up_to
from oodgate.engine.runtimes.base import Encoded, Runtime, stacked
from oodgate.model.samples import sample_pixels
from oodgate.model.stored import AnyClassifier
from oodgate.processes import usable_cores

_MOST_COMPILE_WORKERS = 16


class CudaGraphRuntime(Runtime):
    name = "cuda-graphs"
    precision = "fp16"
    lanes = 2  # one scores its results while the other's batch runs

    def __init__(self, classifier: AnyClassifier, device: torch.device, batch_size: int, *, every_size: bool) -> None:
        """Compiles the largest batch that fits, up to `batch_size`, and with `every_size` smaller ones too."""
        # Inductor would start a worker for each of the host's cores, whatever the container's quota.
        inductor.compile_threads = min(usable_cores(), _MOST_COMPILE_WORKERS)
        sys.setswitchinterval(2e-4)  # threads that feed the GPU must not wait 5 ms for the interpreter
        self._backbone = copy.deepcopy(classifier.backbone)  # the graphs use its memory without owning it
        self._backbone.cast(torch.float16)
        compiled = torch.compile(self._backbone.to(device), dynamic=False)
        example = sample_pixels(classifier.preprocessing, 1).to(device)
        with half_of_what_is_free(device):
            self._graphs = Graphed(compiled, [example], sizes_up_to(batch_size), None if every_size else 1)
        super().__init__(device, self._graphs.sizes)

    def encode(self, images: list[Tensor]) -> Encoded:
        return Encoded.of(*self._graphs(stacked(images, self.device)))
