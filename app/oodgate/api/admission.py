"""Whether to take on more work, by the bytes held and the wait to be expected."""

import asyncio
import math
import time

from oodgate import metrics
from oodgate.errors import Code, RefusalError

_MEMORY_SECONDS = 3.0
_PROMPT_REFUSALS_A_SECOND = 400
_LONGEST_PAUSE_SECONDS = 0.5


class Admission:
    """Each front times its own share of the engine, so by Little's law fronts need no word with each other."""

    def __init__(self) -> None:
        self.byte_limit = math.inf
        self.bytes = self.images = 0
        self._busy_seconds, self._answered = 0.0, 1.0  # both fade over _MEMORY_SECONDS of work
        self._updated = time.monotonic()
        self._next_refusal = 0.0

    def assume(self, seconds_per_image: float) -> None:
        """A starting point, which a second or so of real work outweighs."""
        self._busy_seconds, self._answered = 0.5, 0.5 / seconds_per_image

    def expected_wait(self, more_images: int = 0) -> float:
        return (self.images + more_images) * self._busy_seconds / self._answered

    def pressure(self, timeout: float) -> float:
        return max(self.expected_wait() / (timeout / 2), self.bytes / self.byte_limit)

    def check(self, images: int, timeout: float) -> None:
        """Half the time allowed leaves room for the estimate to be wrong. An idle server always tries."""
        if self.images and self.expected_wait(images) > timeout / 2:
            raise _overloaded("wait", f"The wait would be {self.expected_wait(images):.2g} s, over half the deadline.")

    def hold(self, size: int) -> None:
        if self.bytes + size > self.byte_limit:
            raise _overloaded("bytes", "The queue holds as many bytes as it may.")
        self.bytes += size

    def release(self, size: int) -> None:
        self.bytes -= size

    def update(self, *, entered: int = 0, answered: int = 0, withdrawn: int = 0) -> None:
        now = time.monotonic()
        busy = now - self._updated if self.images else 0
        fade = math.exp(-busy / _MEMORY_SECONDS)
        self._busy_seconds = self._busy_seconds * fade + busy
        self._answered = max(self._answered * fade + answered, 1e-3)
        self._updated = now
        self.images += entered - answered - withdrawn

    async def pace_refusal(self) -> None:
        """Callers that retry at once would spend the cores on refusals, so a flood of them is answered more slowly."""
        now = time.monotonic()
        earliest = max(self._next_refusal, now - 0.5) + 1 / _PROMPT_REFUSALS_A_SECOND
        self._next_refusal = min(earliest, now + _LONGEST_PAUSE_SECONDS)
        if self._next_refusal > now:
            await asyncio.sleep(self._next_refusal - now)


def _overloaded(reason: str, message: str) -> RefusalError:
    metrics.SHED.labels(reason).inc()
    return RefusalError(Code.OVERLOADED, f"The server is overloaded. {message}")
