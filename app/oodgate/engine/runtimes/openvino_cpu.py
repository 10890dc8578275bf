"""The backbone compiled by OpenVINO, one image to a core."""

import queue
from typing import Any, Literal

import torch
from torch import Tensor

from oodgate.engine.devices import CPU
from oodgate.engine.runtimes.base import Encoded, Runtime
from oodgate.openvino_core import core
from oodgate.processes import usable_cores


def has_bf16() -> bool:
    """Whether the processor computes in it natively, as with AMX or AVX-512 BF16."""
    return "BF16" in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")


class OpenVinoRuntime(Runtime):
    name = "openvino"
    lanes = 2  # one batch is queued behind the other, so that no core waits for the last image of a batch

    def __init__(
        self, model: Any, precision: Literal["fp32", "bf16", "int8"], batch_size: int, *, serving: bool = False
    ) -> None:
        """`serving` compiles a second copy, in which a lone image gets all the cores."""
        super().__init__(CPU, sorted({1, batch_size}) if serving else [batch_size])
        self.precision = precision
        cores = usable_cores()
        settings = {
            "INFERENCE_PRECISION_HINT": "bf16" if precision == "bf16" else "f32",  # never left to OpenVINO
            "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0,
            "INFERENCE_NUM_THREADS": cores,
            "ENABLE_HYPER_THREADING": True,
            "ENABLE_CPU_PINNING": False,  # replicas that share a machine would all pin to the same cores
        }
        side_by_side = core.compile_model(model, "CPU", settings | {"NUM_STREAMS": cores})
        for_one = core.compile_model(model, "CPU", settings | {"NUM_STREAMS": 1}) if serving else side_by_side
        self._for_a_lone_image = for_one.create_infer_request()
        self._idle_lanes: queue.LifoQueue[list[Any]] = queue.LifoQueue()
        for _ in range(self.lanes):
            self._idle_lanes.put([side_by_side.create_infer_request() for _ in range(batch_size)])

    def encode(self, images: list[Tensor]) -> Encoded:
        lane = self._idle_lanes.get()
        try:
            # Two callers cannot both be alone, since each has taken its lane before it looks.
            alone = len(images) == 1 and self._idle_lanes.qsize() == self.lanes - 1
            requests = [self._for_a_lone_image] if alone else lane[: len(images)]
            for request, image in zip(requests, images, strict=True):
                request.start_async(image[None].numpy())
            for request in requests:
                request.wait()
            rows = ([torch.from_numpy(output.data) for output in request.output_tensors] for request in requests)
            return Encoded.of(*map(torch.cat, zip(*rows, strict=True)))
        finally:
            self._idle_lanes.put(lane)
