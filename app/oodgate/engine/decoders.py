"""Driving decoder processes, within a memory budget."""

import contextlib
import os
import threading
from collections.abc import Iterator
from multiprocessing.connection import Connection
from pathlib import Path

import msgspec
import torch
from torch import Tensor

from oodgate.errors import Code, Failure, RefusalError
from oodgate.imaging.preprocessing import Preprocessing
from oodgate.processes import spawn

_MOST_CPU_SECONDS = 60  # for one image


class MemoryBudget:
    def __init__(self, total: int) -> None:
        self.total = self._free = total
        self._turn, self._released = threading.Lock(), threading.Condition()

    @contextlib.contextmanager
    def reserve(self, size: int) -> Iterator[None]:
        """More than the whole budget runs alone. Callers wait in turn, so small ones cannot starve a large one."""
        size = min(size, self.total)
        with self._turn, self._released:
            self._released.wait_for(lambda: self._free >= size)
            self._free -= size
        try:
            yield
        finally:
            with self._released:
                self._free += size
                self._released.notify()


class _Progress:
    """How one image's decoding is getting on, by the CPU time of its process."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._first: float | None = None
        self._latest = 0.0
        self.cpu_seconds = self.frozen_seconds = 0.0

    def look(self, seconds_since_last: float) -> None:
        fields = Path(f"/proc/{self._pid}/stat").read_bytes().rpartition(b")")[2].split()
        used = (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")  # in user and in kernel mode
        if self._first is None:
            self._first = used
        self.frozen_seconds = self.frozen_seconds + seconds_since_last if used == self._latest else 0
        self.cpu_seconds, self._latest = used - self._first, used


class Decoder:
    """One decoder process, replaced whenever it dies, freezes or spins. One thread decodes, and another watches."""

    def __init__(self, preprocessing: Preprocessing) -> None:
        self._preprocessing = preprocessing
        self._progress: _Progress | None = None
        self._start()

    def decode(self, data: bytes | memoryview) -> tuple[Tensor, tuple[int, int]]:
        """The pixels, and the width and height of the whole image when upright."""
        for _ in range(2):  # the first death may be no fault of this image
            self._progress = progress = _Progress(self._process.pid)
            try:
                return self._ask(data)
            except EOFError, OSError:
                self.close()
                self._start()
                if progress.cpu_seconds > _MOST_CPU_SECONDS:
                    break
            finally:
                self._progress = None
        raise RefusalError(Code.CORRUPT_IMAGE, "The image crashed or hung its decoder.")

    def watch(self, seconds_since_last: float, hang_timeout: float) -> None:
        """Kills a process that is getting nowhere, which frees the thread that waits for it."""
        process, progress = self._process, self._progress
        if progress is None:
            return
        with contextlib.suppress(OSError):  # it has just died
            progress.look(seconds_since_last)
        if progress.frozen_seconds >= hang_timeout or progress.cpu_seconds > _MOST_CPU_SECONDS:
            process.kill()

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._connection.close()

    def _start(self) -> None:
        self._process, socket = spawn("oodgate.imaging.worker", msgspec.json.encode(self._preprocessing).decode())
        self._connection = Connection(socket.detach())

    def _ask(self, data: bytes | memoryview) -> tuple[Tensor, tuple[int, int]]:
        self._connection.send_bytes(data)
        answer, pixels = self._connection.recv_bytes(), self._connection.recv_bytes()
        failure, width, height = msgspec.json.decode(answer, type=tuple[Failure | None, int, int])
        if failure:
            raise failure.refusal()
        image = torch.frombuffer(bytearray(pixels), dtype=torch.uint8).view(self._preprocessing.height, -1, 3)
        return image, (width, height)
