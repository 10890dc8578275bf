"""One image on its way through the pipeline, and the queues that it waits in."""

import heapq
import itertools
import math
import threading
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from oodgate.imaging.header import Header


@dataclass(slots=True, eq=False)
class Task:
    ticket: Any  # the submitter's own, to tell whose result this is
    data: bytes | memoryview
    header: Header
    deadline: float = math.inf
    due: float = field(default_factory=time.monotonic)
    pixels: Tensor | None = None  # uint8, height x width x 3, on the CPU or the model's device
    upright_size: tuple[int, int] = 0, 0  # the whole image's width and height, once it is decoded
    submitted: float = field(default_factory=time.monotonic)
    decode_seconds: float = 0

    @property
    def decoded(self) -> Tensor:
        assert self.pixels is not None
        return self.pixels

    @property
    def work(self) -> int:
        """What decoding it costs, in pixels. A file with many bytes for its size counts as more."""
        return max(self.header.pixels, 2 * len(self.data))

    def cancel(self) -> None:
        self.deadline, self.data = -math.inf, b""


class TaskQueue:
    """Gives out the tasks that are due first."""

    def __init__(self, capacity: float = math.inf) -> None:
        self._tasks: list[tuple[float, int, Task]] = []  # a heap
        self._arrivals = itertools.count()
        self._capacity, self._closed = capacity, False
        lock = threading.RLock()
        self._filled, self._drained = threading.Condition(lock), threading.Condition(lock)

    def put(self, tasks: Iterable[Task]) -> None:
        """Adds them together, so that a batch is not taken half made."""
        with self._drained:
            self._drained.wait_for(lambda: len(self._tasks) < self._capacity or self._closed)
            for task in tasks:
                heapq.heappush(self._tasks, (task.due, next(self._arrivals), task))
            self._filled.notify()

    def wait_for_a_task(self) -> bool:
        """False once closed."""
        with self._filled:
            self._filled.wait_for(lambda: self._tasks or self._closed)
            return not self._closed

    def take(self, most: int, most_work: float = math.inf) -> list[Task]:
        """Waits for one task, and adds those that are there already and within the limits. Empty once closed."""
        with self._filled:
            if not self.wait_for_a_task():
                return []
            taken: list[Task] = []
            while self._tasks and len(taken) < most:
                most_work -= self._tasks[0][-1].work
                if taken and most_work < 0:
                    break
                taken.append(heapq.heappop(self._tasks)[-1])
            if self._tasks:
                self._filled.notify()
            self._drained.notify_all()
            return taken

    def close(self) -> None:
        with self._filled:
            self._closed = True
            self._filled.notify_all()
            self._drained.notify_all()
