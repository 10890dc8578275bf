"""The ways from bytes to features that a device offers, fastest first. `selection` picks one."""

import functools
import logging
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Final, Protocol, TypeVar

import torch
from torch import Tensor

from oodgate.bundle.manifest import BackendRecord
from oodgate.engine.cuda.graphs import sizes_up_to
from oodgate.engine.devices import CPU, hardware_name
from oodgate.engine.runtimes.base import Runtime
from oodgate.engine.runtimes.eager import EagerRuntime
from oodgate.engine.runtimes.export import cached_export, core
from oodgate.engine.runtimes.openvino_cpu import OpenVinoRuntime, has_bf16
from oodgate.engine.task import Task
from oodgate.imaging.header import read_header
from oodgate.model.classifier import Classifier
from oodgate.model.samples import sample_jpeg
from oodgate.processes import usable_cores

T = TypeVar("T")

GPU_DECODE_THREADS = 2
_CPU_PRECISIONS: Final = "bf16", "fp32"
_GPU_BATCH_SIZE = 128
_IMAGES_WORTH_COMPILING_FOR = 50_000  # a GPU runs about so many eagerly in the time that compiling takes

logger = logging.getLogger(__name__)


class BatchDecoder(Protocol):
    def decode(self, tasks: list[Task]) -> list[Tensor]:
        """The pixels of each, on the device. Raises ValueError if it cannot take all of them."""


@dataclass(frozen=True, kw_only=True)
class Needs:
    """What a backend is wanted for."""

    device: torch.device
    batch_size: int | None = None
    serving: bool = False  # batches of every size will come, and each should be quick
    images: float = math.inf  # how many there will be, if the job may use any backend that agrees
    gpu_decoding: bool = True
    bf16: bool = False  # on a CPU. Only for scores that are checked against the bundle's, never to set a threshold.


@dataclass(frozen=True)
class Backend:
    """A runtime, and the decoders that feed it besides the decoder processes."""

    classifier: Classifier
    runtime: Runtime
    jpeg_decoder: str = "pillow"
    batch_decoders: Sequence[BatchDecoder] = ()

    @property
    def record(self) -> BackendRecord:
        runtime = self.runtime
        return BackendRecord(runtime.name, runtime.precision, self.jpeg_decoder, hardware_name(runtime.device))


def backends(classifier: Classifier, needs: Needs, int8_model: Path | None) -> Iterator[Backend]:
    """Each is built only when it is asked for."""
    torch.set_num_threads(usable_cores())
    if needs.device == CPU:
        return cpu_backends(classifier, needs, int8_model)
    return gpu_backends(classifier, needs)


def cpu_backends(classifier: Classifier, needs: Needs, int8_model: Path | None) -> Iterator[Backend]:
    batch_size = needs.batch_size or 4 * usable_cores()
    if int8_model:
        yield Backend(classifier, OpenVinoRuntime(core.read_model(int8_model), "int8", batch_size))
        return
    for model in _compiled(classifier, lambda: cached_export(classifier)):
        for precision in _CPU_PRECISIONS if needs.bf16 and has_bf16() else _CPU_PRECISIONS[1:]:
            for runtime in _compiled(classifier, functools.partial(OpenVinoRuntime, model, precision, batch_size)):
                yield Backend(classifier, runtime)
    yield Backend(classifier, EagerRuntime(classifier, CPU, batch_size))


def gpu_backends(classifier: Classifier, needs: Needs) -> Iterator[Backend]:
    nvjpeg = _nvjpeg(classifier, needs.device) if needs.gpu_decoding else None
    for runtime in _gpu_runtimes(classifier, needs):
        if nvjpeg:
            yield Backend(classifier, runtime, *nvjpeg)
        yield Backend(classifier, runtime)


def _gpu_runtimes(classifier: Classifier, needs: Needs) -> Iterator[Runtime]:
    from oodgate.engine.runtimes.cuda_graphs import CudaGraphRuntime  # importing Inductor is slow

    batch_size = needs.batch_size or _GPU_BATCH_SIZE
    sizes = sizes_up_to(batch_size) if needs.serving else [batch_size]
    brief = needs.images < _IMAGES_WORTH_COMPILING_FOR
    if brief:
        yield EagerRuntime(classifier, needs.device, batch_size)
    yield from _compiled(classifier, lambda: CudaGraphRuntime(classifier, needs.device, sizes))
    if not brief:
        yield EagerRuntime(classifier, needs.device, batch_size)


def _compiled(classifier: Classifier, build: Callable[[], T]) -> list[T]:
    """What is built, or nothing if it cannot be built."""
    try:
        return [build()]
    except Exception as error:  # exporters and compilers raise anything
        logger.warning("%s cannot be compiled: %s", classifier.record.name, str(error)[:600])
        return []


def _nvjpeg(classifier: Classifier, device: torch.device) -> tuple[str, list[BatchDecoder]] | None:
    """Its name and a decoder for each thread, if it works here."""
    try:
        from oodgate.engine.cuda.hardware import why_no_jpeg_engine
        from oodgate.engine.cuda.jpeg import JpegDecoder

        decoders: list[BatchDecoder] = [
            JpegDecoder(classifier.preprocessing, device) for _ in range(GPU_DECODE_THREADS)
        ]
        sample = sample_jpeg(classifier.preprocessing)
        decoders[0].decode([Task(None, sample, read_header(sample))])  # compiles the kernels
        problem = why_no_jpeg_engine()
    except Exception as error:  # torchcodec's loader, nvJPEG and Triton's compiler raise anything
        logger.warning("JPEGs will be decoded on the CPU: %s", str(error)[:600])
        return None
    if problem:
        logger.warning("nvJPEG will decode one image at a time, partly on the CPU, which is slow. %s", problem)
    return "nvjpeg-software" if problem else "nvjpeg", decoders
