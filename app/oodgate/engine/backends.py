"""The ways from bytes to features that a device offers, fastest first. `selection` picks one."""

import functools
import logging
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Final, Protocol

import torch
from torch import Tensor

from oodgate.bundle.manifest import BackendRecord
from oodgate.engine.cuda import host
from oodgate.engine.devices import CPU, hardware_name
from oodgate.engine.runtimes.base import Runtime
from oodgate.engine.runtimes.eager import EagerGpuRuntime, EagerRuntime
from oodgate.engine.runtimes.export_cache import cached_export
from oodgate.engine.runtimes.openvino_cpu import OpenVinoRuntime, has_bf16
from oodgate.engine.task import Task
from oodgate.imaging.header import read_header
from oodgate.model.samples import sample_jpeg
from oodgate.model.stored import AnyClassifier
from oodgate.openvino_core import core
from oodgate.processes import usable_cores

_CPU_PRECISIONS: Final = "bf16", "fp32"
_GPU_BATCH_SIZE = 128
_IMAGES_WORTH_COMPILING_FOR = 50_000  # a GPU runs about so many eagerly in the time that compiling takes

logger = logging.getLogger(__name__)


class BatchDecoder(Protocol):
    most_work: int  # in one call

    def decode(self, tasks: list[Task]) -> list[Tensor]:
        """The pixels of each, on the device. Raises ValueError if it cannot take all of them."""


@dataclass(frozen=True, kw_only=True)
class Needs:
    """What a backend is wanted for."""

    device: torch.device
    batch_size: int | None = None
    decoders: int | None = None
    serving: bool = False  # batches of every size will come, and each should be quick
    images: float = math.inf  # how many there will be, if the job may use any backend that agrees
    gpu_decoding: bool = True
    bf16: bool = False  # on a CPU. Only for scores that are checked against the bundle's, never to set a threshold.


@dataclass(frozen=True)
class Backend:
    """A runtime, and any decoder that feeds it besides the decoder processes."""

    classifier: AnyClassifier
    runtime: Runtime
    jpeg_decoder: str = "pillow"
    new_batch_decoder: Callable[[], BatchDecoder] | None = None  # each thread needs its own

    @property
    def record(self) -> BackendRecord:
        runtime = self.runtime
        return BackendRecord(runtime.name, runtime.precision, self.jpeg_decoder, hardware_name(runtime.device))


def backends(classifier: AnyClassifier, needs: Needs, int8_model: Path | None) -> Iterator[list[Backend]]:
    """Yields the backends of one runtime at a time. A runtime is built only when it is asked for."""
    torch.set_num_threads(usable_cores())
    if needs.device == CPU:
        return cpu_backends(classifier, needs, int8_model)
    return gpu_backends(classifier, needs)


def cpu_backends(classifier: AnyClassifier, needs: Needs, int8_model: Path | None) -> Iterator[list[Backend]]:
    batch_size = needs.batch_size or 4 * usable_cores()
    compiled = functools.partial(OpenVinoRuntime, batch_size=batch_size, serving=needs.serving)
    if int8_model:
        yield [Backend(classifier, compiled(core.read_model(int8_model), "int8"))]
        return
    for model in _built(classifier, lambda: cached_export(classifier)):
        for precision in _CPU_PRECISIONS if needs.bf16 and has_bf16() else _CPU_PRECISIONS[1:]:
            for runtime in _built(classifier, functools.partial(compiled, model, precision)):
                yield [Backend(classifier, runtime)]
    yield [Backend(classifier, EagerRuntime(classifier, CPU, batch_size))]


def gpu_backends(classifier: AnyClassifier, needs: Needs) -> Iterator[list[Backend]]:
    host.sleep_while_waiting(needs.device)
    problem = host.why_triton_cannot_build()
    if problem:
        logger.warning("The GPU will run plain torch and decode nothing, which is much slower. %s", problem)
    nvjpeg = _nvjpeg(classifier, needs.device) if needs.gpu_decoding and not problem else None

    def with_each_decoder(runtime: Runtime) -> list[Backend]:
        return [*([Backend(classifier, runtime, *nvjpeg)] if nvjpeg else []), Backend(classifier, runtime)]

    return map(with_each_decoder, _gpu_runtimes(classifier, needs, can_compile=not problem))


def _gpu_runtimes(classifier: AnyClassifier, needs: Needs, *, can_compile: bool) -> Iterator[Runtime]:
    from oodgate.engine.runtimes.cuda_graphs import CudaGraphRuntime  # importing Inductor is slow

    arguments = classifier, needs.device, needs.batch_size or _GPU_BATCH_SIZE
    brief = needs.images < _IMAGES_WORTH_COMPILING_FOR
    if brief:
        yield from _built(classifier, lambda: EagerGpuRuntime(*arguments))  # fp16 may fit where fp32 does not
    if can_compile:
        yield from _built(classifier, lambda: CudaGraphRuntime(*arguments, every_size=needs.serving))
    if not brief:
        yield from _built(classifier, lambda: EagerGpuRuntime(*arguments))


def _built[T](classifier: AnyClassifier, build: Callable[[], T]) -> list[T]:
    """Returns what is built, or nothing if it cannot be built."""
    try:
        return [build()]
    except Exception as error:  # exporters and compilers raise anything
        logger.warning("%s cannot be compiled or loaded: %s", classifier.record.name, str(error)[:600])
        return []


def _nvjpeg(classifier: AnyClassifier, device: torch.device) -> tuple[str, Callable[[], BatchDecoder]] | None:
    """Returns the GPU decoder's name and a way to make one, if it works here."""
    try:
        from oodgate.engine.cuda.hardware import has_jpeg_engine
        from oodgate.engine.cuda.jpeg import JpegDecoder

        new_decoder = functools.partial(JpegDecoder, classifier.preprocessing, device)
        sample = sample_jpeg(classifier.preprocessing)
        new_decoder().decode([Task(None, sample, read_header(sample))])  # compiles the kernels
        return "nvjpeg" if has_jpeg_engine() else "nvjpeg-software", new_decoder
    except Exception as error:  # torchcodec's loader, nvJPEG and Triton's compiler raise anything
        logger.warning("JPEGs will be decoded on the CPU: %s", str(error)[:600])
        return None
