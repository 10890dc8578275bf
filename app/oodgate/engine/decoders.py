"""Driving decoder processes, within a memory budget."""

import contextlib
import threading
from collections.abc import Iterator
from multiprocessing.connection import Connection

import msgspec
import torch
from torch import Tensor

from oodgate.errors import Code, RefusalError
from oodgate.imaging.preprocessing import Preprocessing
from oodgate.processes import spawn

BYTES_PER_PIXEL = 16  # Pillow keeps 4, and WebP, turning and compositing each make copies
_PATIENCE_SECONDS = 30


class MemoryBudget:
    def __init__(self, total: int) -> None:
        self._total = self._free = total
        self._turn, self._released = threading.Lock(), threading.Condition()

    @contextlib.contextmanager
    def reserve(self, size: int) -> Iterator[None]:
        """More than the whole budget runs alone. Callers wait in turn, so small ones cannot starve a large one."""
        size = min(size, self._total)
        with self._turn, self._released:
            self._released.wait_for(lambda: self._free >= size)
            self._free -= size
        try:
            yield
        finally:
            with self._released:
                self._free += size
                self._released.notify()


class Decoder:
    """One decoder process, replaced whenever it dies or hangs. For one thread."""

    def __init__(self, preprocessing: Preprocessing) -> None:
        self._preprocessing = preprocessing
        self._start()

    def decode(self, data: bytes) -> Tensor:
        for _ in range(2):  # the first death may be no fault of this image
            try:
                return self._ask(data)
            except (EOFError, OSError) as error:
                self.close()
                self._start()
                if isinstance(error, TimeoutError):
                    break
        raise RefusalError(Code.CORRUPT_IMAGE, "The image crashed or hung its decoder.")

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._connection.close()

    def _start(self) -> None:
        self._process, socket = spawn("oodgate.imaging.worker", msgspec.json.encode(self._preprocessing).decode())
        self._connection = Connection(socket.detach())

    def _ask(self, data: bytes) -> Tensor:
        self._connection.send_bytes(data)
        if not self._connection.poll(_PATIENCE_SECONDS):
            raise TimeoutError
        error, pixels = self._connection.recv_bytes(), self._connection.recv_bytes()
        if error:
            raise RefusalError(*msgspec.json.decode(error, type=tuple[Code, str]))
        return torch.frombuffer(bytearray(pixels), dtype=torch.uint8).view(self._preprocessing.height, -1, 3)
