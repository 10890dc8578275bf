"""Feeding files, their bytes or ready-made pixels through the pipeline and getting the results back in order."""

import itertools
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch

from oodgate.engine.backends import Backend
from oodgate.engine.pipeline import Pipeline
from oodgate.engine.runtimes.base import Encoded
from oodgate.engine.task import Task
from oodgate.errors import Failure, OodgateError, RefusalError
from oodgate.imaging.decode import Pixels
from oodgate.imaging.files import read_image
from oodgate.imaging.header import Header, read_header

type Read[T] = Callable[[list[Task], Encoded], list[T | Failure]]  # what to keep of a batch, for each of its images
Source = Path | bytes | Pixels | Failure  # a failure only keeps its place in the order

_WINDOW_BYTES = 256 * 2**20


class _Ticket(NamedTuple):
    result: Future[Any]
    read: Read[Any]


class Runner:
    """Runs images from any number of threads. Close it, or use it in a `with` block."""

    def __init__(self, backend: Backend, decoders: int | None = None) -> None:
        self.backend = backend
        self._broken: Future[None] = Future()
        self._pipeline = Pipeline(backend, self, decoders=decoders)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.broken(OodgateError("The gate has been closed."))
        self._pipeline.close()

    def run[T](self, images: Iterable[Source], read: Read[T]) -> Iterator[T | Failure]:
        runtime = self.backend.runtime
        most = 2 * (runtime.lanes + 1) * runtime.batch_size
        window: deque[tuple[Future[Any], int]] = deque()
        held = 0
        for image in images:
            window.append(self._submit(image, read))
            held += window[-1][1]
            while window and (window[0][0].done() or len(window) >= most or held >= _WINDOW_BYTES):
                result, size = window.popleft()
                held -= size
                yield self._wait_for(result)
        for result, _ in window:
            yield self._wait_for(result)

    def images_a_second[T](self, files: list[Path], read: Read[T], seconds: float) -> float:
        """Runs the files again and again for about so long, and returns the rate."""
        started = time.monotonic()
        repeats = itertools.takewhile(lambda _: time.monotonic() < started + seconds, itertools.cycle(files))
        return sum(1 for _ in self.run(repeats, read)) / (time.monotonic() - started)

    def finished(self, tasks: list[Task], encoded: Encoded, started: float) -> None:
        results = {read: read(tasks, encoded) for read in {task.ticket.read for task in tasks}}
        for row, task in enumerate(tasks):
            task.ticket.result.set_result(results[task.ticket.read][row])

    def refused(self, task: Task, refusal: RefusalError) -> None:
        task.ticket.result.set_result(Failure.of(refusal))

    def broken(self, error: BaseException) -> None:
        if not self._broken.done():
            self._broken.set_exception(error)
        self._pipeline.stop()

    def _submit[T](self, image: Source, read: Read[T]) -> tuple[Future[Any], int]:
        """Returns the result to come, and the bytes held until then."""
        ticket = _Ticket(Future(), read)
        try:
            if isinstance(image, Failure):
                raise image.refusal()
            if isinstance(image, Path | bytes):
                data = read_image(image) if isinstance(image, Path) else image
                task = Task(ticket, data, read_header(data))
            else:
                task = Task(ticket, b"", Header(image.shape[1], len(image)), pixels=torch.tensor(image))
        except RefusalError as refusal:
            ticket.result.set_result(Failure.of(refusal))
            return ticket.result, 0
        size = len(task.data)
        self._pipeline.submit(task)
        return ticket.result, size

    def _wait_for(self, result: Future[Any]) -> Any:
        if not result.done() and result not in wait([result, self._broken], return_when=FIRST_COMPLETED).done:
            self._broken.result()
        return result.result()
