"""The backbone compiled in fp16, replayed with the head and the detector as one CUDA graph for each batch size."""

import bisect
import copy
import logging
import queue
import sys
import threading
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from oodgate.engine.cuda.jpeg import JpegDecoder
from oodgate.engine.runtimes.base import Outputs, Runtime
from oodgate.model.classifier import Classifier
from oodgate.model.samples import sample_pixels
from oodgate_detectors.detector import Detector

GRAPH_SIZES = 1, 8, 32, 64, 96
DECODE_THREADS = 2
_TOLERANCE = 0.03


class Graph(NamedTuple):
    pixels: Tensor  # fill this,
    replay: Callable[[], None]  # call this,
    outputs: Outputs  # and read these before the next replay


def capture(forward: Callable[[Tensor], Outputs], pixels: Tensor, stream: torch.Stream) -> Graph:
    with stream:
        for _ in range(3):  # compiling and cuDNN's search cannot be captured
            forward(pixels)
    stream.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.device(pixels.device), torch.cuda.graph(graph, stream=torch.cuda.Stream(pixels.device)):
        outputs = forward(pixels)
    return Graph(pixels, graph.replay, outputs)


class CudaGraphRuntime(Runtime):
    name = "cuda-graphs"
    precision = "fp16"
    lanes = 2  # one reads its results back while the other's batch runs

    def __init__(self, classifier: Classifier, detector: Detector, device: torch.device, batch_size: int) -> None:
        super().__init__(classifier, detector, device, batch_size)
        torch.backends.cudnn.benchmark = True
        sys.setswitchinterval(2e-4)  # threads that feed the GPU must not wait 5 ms for the interpreter
        self._stream, self._enqueueing = torch.Stream(device), threading.Lock()
        self._idle_lanes: queue.SimpleQueue[torch.Stream] = queue.SimpleQueue()
        for _ in range(self.lanes):
            self._idle_lanes.put(torch.Stream(device))

        self._backbone = copy.deepcopy(classifier.backbone).to(device)
        self._backbone.network.to(torch.float16, memory_format=torch.channels_last)
        self._backbone.dtype = torch.float16
        compiled = torch.compile(self._backbone, dynamic=False)
        self._graphs: list[Graph] = []
        with torch.no_grad():
            for size in [size for size in GRAPH_SIZES if size < batch_size] + [batch_size]:
                pixels = sample_pixels(classifier.preprocessing, size).to(device)
                try:
                    self._graphs.append(capture(lambda batch: self.read_out(*compiled(batch)), pixels, self._stream))
                except torch.OutOfMemoryError:
                    if not self._graphs:
                        raise
                    break
        self._sizes = [len(graph.pixels) for graph in self._graphs]
        self.batch_size = self._sizes[-1]
        self.check_against_torch(_TOLERANCE)
        try:
            self.batch_decoders = [JpegDecoder(classifier.preprocessing, device) for _ in range(DECODE_THREADS)]
        except Exception as error:  # nvJPEG and Triton's compiler raise anything
            logging.getLogger(__name__).warning("JPEGs will be decoded on the CPU: %s", error)

    def run(self, images: list[Tensor]) -> Outputs:
        lane = self._idle_lanes.get()
        try:
            return self._run_on(lane, images)
        finally:
            self._idle_lanes.put(lane)

    def _run_on(self, lane: torch.Stream, images: list[Tensor]) -> Outputs:
        count = len(images)
        graph = self._graphs[bisect.bisect_left(self._sizes, count)]
        with lane:  # an upload waits for its stream, so it must not queue behind the other lane's batch
            pixels = self.stacked(images)
        lane.synchronize()
        with self._enqueueing, self._stream:
            graph.pixels[:count].copy_(pixels)
            graph.replay()
            outputs = Outputs(*(tensor[:count].clone() for tensor in graph.outputs))
            lane.wait_stream(self._stream)
        lane.synchronize()
        return outputs
