"""Decode, batch and run, each stage on threads of its own so that the stages overlap."""

import contextlib
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Protocol

import torch

from oodgate.engine.backends import Backend, BatchDecoder
from oodgate.engine.cuda.memory import is_out_of_memory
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
_DEVICE_THREADS_A_QUEUE = 2  # torchcodec keeps four decoders for each GPU, and makes any more anew for each call
_MOST_WORK_OF_A_SMALL_JPEG = 2_100_000  # a frame of full HD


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
        self.decoders = decoders or _decoder_count(backend)
        # Large images have decoders of their own, and only part of the memory, so they never hold up the rest.
        self._memory = MemoryBudget(decode_bytes)
        self._memory_for_large = MemoryBudget(int(_LARGE_IMAGES_SHARE * decode_bytes))
        self._for_cpu, self._large = TaskQueue(), TaskQueue()
        self._small_jpegs, self._big_jpegs = TaskQueue(), TaskQueue()  # for the device, and apart for the same reason
        self._decoded = TaskQueue(capacity=self._runtime.batch_size)
        self._decoder_processes: list[Decoder] = []
        self._steps: set[_Step] = set()
        self._stopped = threading.Event()
        self._threads = [
            *(self._start(self._decode_on_cpu, self._for_cpu) for _ in range(self.decoders)),
            *(self._start(self._decode_on_cpu, self._large) for _ in range(max(1, self.decoders // 2))),
            *(
                self._start(self._decode_on_device, queue, backend.new_batch_decoder())
                for queue in (self._small_jpegs, self._big_jpegs) * _DEVICE_THREADS_A_QUEUE
                if backend.new_batch_decoder
            ),
            *(self._start(self._infer) for _ in range(self._runtime.lanes)),
            self._start(self._watch, hang_timeout),
        ]

    def submit(self, *tasks: Task) -> None:
        """A file's own header decides its decoder, so that its score does not depend on the load."""
        for_device: dict[TaskQueue, list[Task]] = defaultdict(list)
        for task in tasks:
            if task.pixels is not None:
                self._decoded.put([task])
            elif self._backend.new_batch_decoder and task.header.plain_jpeg and not task.header.large:
                is_small = task.work <= _MOST_WORK_OF_A_SMALL_JPEG
                for_device[self._small_jpegs if is_small else self._big_jpegs].append(task)
            else:
                (self._large if task.header.large else self._for_cpu).put([task])
        for queue, own in for_device.items():
            queue.put(own)

    def longest_step_seconds(self) -> float:
        """For how long the oldest call to the model or the device has been running."""
        return max((step.seconds for step in self._steps.copy()), default=0)

    def stop(self) -> None:
        self._stopped.set()
        for queue in self._for_cpu, self._large, self._small_jpegs, self._big_jpegs, self._decoded:
            queue.close()

    def close(self) -> None:
        self.stop()
        if threading.current_thread() not in self._threads:  # where the garbage collector may have called this
            for thread in self._threads:
                thread.join()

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

    def _decode_on_device(self, queue: TaskQueue, decoder: BatchDecoder) -> None:
        while taken := queue.take(self._runtime.batch_size, decoder.most_work):
            tasks, started = self._still_wanted(taken), time.monotonic()
            try:
                with self._watched():
                    images = decoder.decode(tasks) if tasks else []
            except ValueError:
                # One bad file fails the whole call, and costs torchcodec its decoder. So no second call looks for it.
                self._for_cpu.put(tasks)
                continue
            for task in tasks:
                task.upright_size = task.header.width, task.header.height  # a plain JPEG is upright
            self._pass_on(tasks, images, started)

    def _pass_on(self, tasks: list[Task], images: list[torch.Tensor], started: float) -> None:
        seconds = time.monotonic() - started
        for task, pixels in zip(tasks, images, strict=True):
            task.data, task.pixels, task.decode_seconds = b"", pixels, seconds
        self._decoded.put(tasks)

    def _infer(self) -> None:
        while tasks := self._decoded.take(self._runtime.batch_size):
            tasks.sort(key=lambda task: task.decoded.is_cpu)  # so that what is on the CPU goes up in one copy
            self._run_in_halves(self._still_wanted(tasks))

    def _run_in_halves(self, tasks: list[Task]) -> None:
        """Runs a batch, in smaller ones if something else has taken the memory that it had at the start."""
        if not tasks or self._fits(tasks):
            return
        if len(tasks) == 1:
            self._sink.refused(tasks[0], RefusalError(Code.OVERLOADED, "The device is out of memory."))
        else:
            self._run_in_halves(tasks[: len(tasks) // 2])
            self._run_in_halves(tasks[len(tasks) // 2 :])

    def _fits(self, tasks: list[Task]) -> bool:
        """Runs a batch and hands it to the sink. Returns False if memory ran out first."""
        started = time.monotonic()
        try:
            with self._watched():
                self._sink.finished(tasks, self._runtime.encode([task.decoded for task in tasks]), started)
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            return False
        return True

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


def _decoder_count(backend: Backend) -> int:
    """Where a GPU runs the model and decodes nothing, decoding is the main work of the cores."""
    is_main_work = backend.runtime.device.type == "cuda" and not backend.new_batch_decoder
    return min(max(2, usable_cores() if is_main_work else usable_cores() // 2), 16)
