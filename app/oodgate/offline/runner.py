"""Feeding files, or ready-made pixels, through the pipeline in order."""

import contextlib
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from pathlib import Path
from typing import Any, TypeVar

import torch
from tqdm import tqdm

from oodgate.engine.pipeline import Pipeline
from oodgate.engine.runtimes.base import Outputs, Runtime
from oodgate.engine.task import Task
from oodgate.errors import RefusalError
from oodgate.imaging.decode import Pixels
from oodgate.imaging.header import Header, probe
from oodgate.offline.files import read_image
from oodgate.wire import Failure

T = TypeVar("T")
Read = Callable[[list[Task], Outputs], list[T | Failure]]  # what to keep of a batch, for each of its images

_WINDOW_BYTES = 256 * 2**20


def say(message: str) -> None:
    tqdm.write(message, sys.stderr)


class Runner:
    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self.skipped = 0
        self._broken: Future[None] = Future()
        self._pipeline = Pipeline(runtime, self)

    def files(self, paths: list[Path], read: Read[T], title: str) -> Iterator[tuple[Path, T | Failure]]:
        for path, result in zip(paths, self._run(paths, len(paths), read, title), strict=True):
            if isinstance(result, Failure):
                self.skipped += 1
                say(f"Skipped {str(path)!r}: {result.message}")
            yield path, result

    def pixels(self, images: Iterable[Pixels], count: int, read: Read[T], title: str) -> Iterator[T | Failure]:
        return self._run(images, count, read, title)

    def close(self) -> None:
        self._pipeline.close()
        if self.skipped:
            say(f"Skipped {self.skipped} unreadable file{'s' * (self.skipped > 1)}.")

    def finished(self, tasks: list[Task], outputs: Outputs, started: float) -> None:
        _, read = tasks[0].ticket
        for task, result in zip(tasks, read(tasks, outputs), strict=True):
            task.ticket[0].set_result(result)

    def refused(self, task: Task, refusal: RefusalError) -> None:
        task.ticket[0].set_result(Failure.of(refusal))

    def broken(self, error: BaseException) -> None:
        if not self._broken.done():
            self._broken.set_exception(error)
        self._pipeline.stop()

    def _run(self, images: Iterable[Path | Pixels], count: int, read: Read[T], title: str) -> Iterator[T | Failure]:
        """One run at a time: a batch must not mix images that are read differently."""
        window: deque[tuple[Future[Any], int]] = deque()
        upcoming, held = iter(images), 0
        most = 2 * (self.runtime.lanes + 1) * self.runtime.batch_size
        for _ in tqdm(range(count), title, unit="image", mininterval=0.2 if sys.stderr.isatty() else 10):
            while len(window) < most and held < _WINDOW_BYTES and (image := next(upcoming, None)) is not None:
                window.append(self._submit(image, read))
                held += window[-1][1]
            future, size = window.popleft()
            held -= size
            if not future.done() and future not in wait([future, self._broken], return_when=FIRST_COMPLETED).done:
                self._broken.result()
            yield future.result()

    def _submit(self, image: Path | Pixels, read: Read[T]) -> tuple[Future[Any], int]:
        future: Future[Any] = Future()
        try:
            if isinstance(image, Path):
                data = read_image(image)
                task = Task((future, read), data, probe(data))
            else:
                task = Task((future, read), b"", Header(image.shape[1], len(image), False), pixels=torch.tensor(image))
        except RefusalError as refusal:
            future.set_result(Failure.of(refusal))
            return future, 0
        size = len(task.data)
        self._pipeline.submit(task)
        return future, size


def running(runtime: Runtime) -> contextlib.closing[Runner]:
    return contextlib.closing(Runner(runtime))
