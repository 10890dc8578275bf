"""A function of batches, captured once for each batch size and then replayed as a single launch."""

import itertools
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from oodgate.engine.cuda.memory import that_fit

BatchFunction = Callable[..., Sequence[Tensor]]

_WARM_UP_RUNS = 3


class _Graph(NamedTuple):
    inputs: list[Tensor]  # fill these,
    replay: Callable[[], None]  # call this,
    outputs: Sequence[Tensor]  # and copy these before any graph is replayed again


class Graphed:
    """Call it like the function, from any thread, with at most `sizes[-1]` rows."""

    def __init__(
        self, function: BatchFunction, example: Sequence[Tensor], sizes: Iterable[int], most_graphs: int | None = None
    ) -> None:
        """`example` has one row of each argument. The largest sizes that fit in the GPU's memory are captured."""
        self._device = example[0].device
        self._stream = torch.cuda.Stream(self._device)
        self._lock = threading.Lock()
        self._graphs: dict[int, _Graph] = {}

        def capture(size: int) -> _Graph:
            # The graphs run one at a time, so the rest share the largest one's pool. A pool dies with its last graph.
            if not self._graphs:
                self._pool = torch.cuda.graph_pool_handle()
            return self._capture(function, [row.repeat_interleave(size, 0) for row in example])

        for size, graph in itertools.islice(that_fit(sizes, capture), most_graphs):
            self._graphs[size] = graph
        self.sizes = sorted(self._graphs)

    def __call__(self, *inputs: Tensor) -> list[Tensor]:
        count = len(inputs[0])
        graph = self._graphs[next(size for size in self.sizes if size >= count)]
        callers_stream = torch.cuda.current_stream(self._device)
        with self._lock, torch.cuda.stream(self._stream):
            self._stream.wait_stream(callers_stream)
            for slot, given in zip(graph.inputs, inputs, strict=True):
                slot[:count].copy_(given)
            graph.replay()
            outputs = [output[:count].clone() for output in graph.outputs]
            done = self._stream.record_event(torch.cuda.Event(blocking=True))
        done.synchronize()  # outside the lock, so that the next batch queues up behind this one
        return outputs

    @torch.no_grad()
    def _capture(self, function: BatchFunction, inputs: list[Tensor]) -> _Graph:
        self._stream.wait_stream(torch.cuda.current_stream(self._device))
        graph = torch.cuda.CUDAGraph()
        # cuDNN's search takes seconds for each new shape. Left on, it would stall whatever runs if the capture fails.
        torch.backends.cudnn.benchmark = True
        try:
            with torch.cuda.stream(self._stream):
                for _ in range(_WARM_UP_RUNS):  # compiling and searching cannot be captured
                    function(*inputs)
                with torch.cuda.graph(graph, pool=self._pool, stream=self._stream):
                    outputs = function(*inputs)
        finally:
            torch.backends.cudnn.benchmark = False
        return _Graph(inputs, graph.replay, outputs)
