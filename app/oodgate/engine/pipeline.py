"""Decode, batch and run, each stage on threads of its own so that the stages overlap."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from typing import Protocol

import torch

from oodgate.engine.backends import Backend, BatchDecoder
from oodgate.engine.decoders import Decoder, MemoryBudget
from oodgate.engine.devices import use_in_this_thread
from oodgate.engine.runtimes.base import Encoded
from oodgate.engine.task import Task, TaskQueue
from oodgate.errors import Code, RefusalError
from oodgate.imaging.header import Header
from oodgate.processes import usable_cores
from oodgate.settings import DECODE_BYTES, HANG_TIMEOUT

_LARGE_IMAGES_SHARE = 3 / 4
_WATCH_SECONDS = 0.25


class Sink(Protocol):
    """Gets each task back exactly once, on one of the pipeline's threads."""

    def finished(self, tasks: list[Task], encoded: Encoded, started: float) -> None: ...

    def refused(self, task: Task, refusal: RefusalError) -> None: ...

    def broken(self, error: BaseException) -> None:
        """The pipeline cannot go on, and no more tasks may come back."""


class _Step:
    """One call to the model or the device."""

    seconds = 0.0


class Pipeline:
    def __init__(
        self,
        backend: Backend,
        sink: Sink,
        *,
        decoders: int | None = None,
        decode_bytes: int = DECODE_BYTES,
        hang_timeout: float = HANG_TIMEOUT,
    ) -> None:
        self._backend, self._runtime, self._sink = backend, backend.runtime, sink
        self.decoders = decoders or min(max(2, usable_cores() // 2), 16)
        # Large images have decoders of their own, and only part of the memory, so they never hold up the rest.
        self._memory = MemoryBudget(decode_bytes)
        self._memory_for_large = MemoryBudget(int(_LARGE_IMAGES_SHARE * decode_bytes))
        self._for_cpu, self._large, self._for_device = TaskQueue(), TaskQueue(), TaskQueue()
        self._decoded = TaskQueue(capacity=self._runtime.batch_size)
        self._decoder_processes: list[Decoder] = []
        self._steps: set[_Step] = set()
        self._stopped = threading.Event()
        self._threads = [
            *(self._start(self._decode_on_cpu, self._for_cpu) for _ in range(self.decoders)),
            *(self._start(self._decode_on_cpu, self._large) for _ in range(max(1, self.decoders // 2))),
            *(self._start(self._decode_on_device, decoder) for decoder in backend.batch_decoders),
            *(self._start(self._infer) for _ in range(self._runtime.lanes)),
            self._start(self._watch, hang_timeout),
        ]

    def submit(self, *tasks: Task) -> None:
        """The file alone decides its decoder, so that its score does not depend on the load."""
        for_device = []
        for task in tasks:
            if task.pixels is not None:
                self._decoded.put([task])
            elif self._backend.batch_decoders and task.header.plain_jpeg:
                for_device.append(task)
            else:
                self._submit_to_cpu(task)
        if for_device:
            self._for_device.put(for_device)

    def longest_step_seconds(self) -> float:
        """For how long the oldest call to the model or the device has been running."""
        return max((step.seconds for step in self._steps.copy()), default=0)

    def stop(self) -> None:
        self._stopped.set()
        for queue in self._for_cpu, self._large, self._for_device, self._decoded:
            queue.close()

    def close(self) -> None:
        self.stop()
        for thread in self._threads:
            thread.join()

    def _submit_to_cpu(self, task: Task) -> None:
        (self._large if task.header.large else self._for_cpu).put([task])

    def _start(self, loop: Callable[..., None], *arguments: object) -> threading.Thread:
        def run() -> None:
            try:
                use_in_this_thread(self._runtime.device)
                torch.set_num_threads(self._runtime.torch_threads)
                with torch.no_grad():
                    loop(*arguments)
            except BaseException as error:
                self._sink.broken(error)

        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        return thread

    def _watch(self, hang_timeout: float) -> None:
        """Counts time in short waits, so that a pause of the whole process makes nothing look hung."""
        while not self._stopped.wait(_WATCH_SECONDS):
            for step in self._steps.copy():
                step.seconds += _WATCH_SECONDS
            for decoder in self._decoder_processes:
                decoder.watch(_WATCH_SECONDS, hang_timeout)

    def _decode_on_cpu(self, queue: TaskQueue) -> None:
        if queue is self._large and not queue.wait_for_a_task():  # many services never see one, and can save a process
            return
        with contextlib.closing(Decoder(self._backend.classifier.preprocessing)) as decoder:
            self._decoder_processes.append(decoder)
            while tasks := queue.take(1):
                for task in self._still_wanted(tasks):
                    try:
                        with self._memory_for(task.header):
                            started = time.monotonic()
                            pixels, task.upright_size = decoder.decode(task.data)
                    except RefusalError as refusal:
                        self._sink.refused(task, refusal)
                    else:
                        self._pass_on([task], [pixels], started)

    @contextlib.contextmanager
    def _memory_for(self, header: Header) -> Iterator[None]:
        size = min(header.decode_bytes, self._memory_for_large.total)
        own_share = self._memory_for_large.reserve(size) if header.large else contextlib.nullcontext()
        with own_share, self._memory.reserve(size):
            yield

    def _decode_on_device(self, decoder: BatchDecoder) -> None:
        def decode(tasks: list[Task]) -> None:
            started = time.monotonic()
            with self._watched():
                images = decoder.decode(tasks)
            for task in tasks:
                task.upright_size = task.header.width, task.header.height  # a plain JPEG is upright
            self._pass_on(tasks, images, started)

        while tasks := self._for_device.take(self._runtime.batch_size):
            # One file that the device rejects fails the whole call. The CPU decoder has the last word on it.
            _in_halves(decode, self._still_wanted(tasks), ValueError, self._submit_to_cpu)

    def _pass_on(self, tasks: list[Task], images: list[torch.Tensor], started: float) -> None:
        seconds = time.monotonic() - started
        for task, pixels in zip(tasks, images, strict=True):
            task.data, task.pixels, task.decode_seconds = b"", pixels, seconds
        self._decoded.put(tasks)

    def _infer(self) -> None:
        def run(tasks: list[Task]) -> None:
            started = time.monotonic()
            with self._watched():
                self._sink.finished(tasks, self._runtime.encode([task.decoded for task in tasks]), started)

        def give_up(task: Task) -> None:
            self._sink.refused(task, RefusalError(Code.OVERLOADED, "The device is out of memory."))

        while tasks := self._decoded.take(self._runtime.batch_size):
            tasks.sort(key=lambda task: task.decoded.is_cpu)  # so that what is on the CPU goes up in one copy
            _in_halves(run, self._still_wanted(tasks), torch.OutOfMemoryError, give_up)

    @contextlib.contextmanager
    def _watched(self) -> Iterator[None]:
        step = _Step()
        self._steps.add(step)
        try:
            yield
        finally:
            self._steps.remove(step)

    def _still_wanted(self, tasks: list[Task]) -> list[Task]:
        now, wanted = time.monotonic(), []
        for task in tasks:
            if task.deadline > now:
                wanted.append(task)
            else:
                self._sink.refused(task, RefusalError(Code.DEADLINE_EXCEEDED, "The deadline passed in the queue."))
        return wanted


def _in_halves(
    work: Callable[[list[Task]], None], tasks: list[Task], failure: type[Exception], give_up: Callable[[Task], None]
) -> None:
    """Does the work, halving any batch that fails until the task at fault is alone."""
    batches = [tasks] if tasks else []
    while batches:
        batch = batches.pop()
        try:
            work(batch)
        except failure:
            if len(batch) == 1:
                give_up(batch[0])
            else:
                batches += batch[len(batch) // 2 :], batch[: len(batch) // 2]
