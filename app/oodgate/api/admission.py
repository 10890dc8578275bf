"""Deciding whether a request can be answered in time, and when each of its images is due.

The engine always takes the image that is due first. A single image is due at once. A batch's images fall due one after
another, so later callers go ahead of most of a large batch, and yet the batch is sure of its share of the engine.
"""

import asyncio
import math
import time
from dataclasses import dataclass

from oodgate.errors import Code, RefusalError
from oodgate.imaging.header import LARGE_PIXELS, Header
from oodgate.monitoring import metrics
from oodgate.settings import BATCH_SECONDS_AN_IMAGE

_SECONDS_A_PIXEL = 1e-7  # enough for the slowest formats
_BATCH_SHARE = 1 / 8  # of the engine, while others want it too

_MEMORY_SECONDS = 3.0
_GUESS_WEIGHT_SECONDS = 0.5
_LARGE_IMAGE_GUESS_SECONDS = 0.5
_PROMPT_REFUSALS_A_SECOND = 400
_LONGEST_PAUSE_SECONDS = 0.5


@dataclass(eq=False, slots=True)
class Booking:
    """An admitted request's place in a backlog."""

    backlog: Backlog
    images: int
    unanswered: int
    start: float
    step: float  # seconds from one image's due time to the next's
    seconds: float  # from the start to the deadline

    def due(self, index: int) -> float:
        return self.start + index * self.step

    def due_after(self, moment: float) -> int:
        """How many of the unanswered images are not due until later."""
        due_by_then = math.floor((moment - self.start) / self.step) + 1
        return max(0, min(self.unanswered, self.images - due_by_then))


class Backlog:
    """Counts the images that wait for the engine, and learns how long each takes from how fast they are answered.

    Each front times its own share of the engine, so by Little's law fronts need no word with each other.
    """

    def __init__(self, seconds_per_image: float) -> None:
        self.images = 0
        self._batches: set[Booking] = set()
        self._updated = time.monotonic()
        self.guess(seconds_per_image)

    def guess(self, seconds_per_image: float) -> None:
        """Sets the estimate to start from, and to return to while idle. A second or so of real work outweighs it."""
        self._guessed_answers = _GUESS_WEIGHT_SECONDS / seconds_per_image
        self._busy_seconds, self._answers = _GUESS_WEIGHT_SECONDS, self._guessed_answers

    def seconds_per_image(self) -> float:
        self._catch_up()
        return self._busy_seconds / max(self._answers, 1)

    def wait(self, due: float, more_images: int = 0) -> float:
        """The seconds of work in the images that are due by then, and so many more."""
        later = sum(batch.due_after(due) for batch in self._batches)
        return (self.images - later + more_images) * self.seconds_per_image()

    def check(self, images: int, last_due: float, seconds: float) -> None:
        """Refuses images that would wait over half the seconds allowed, which leaves room for a wrong estimate."""
        if not self.images or (self.images + images) * self.seconds_per_image() <= seconds / 2:
            return  # an idle server always tries
        wait = self.wait(last_due, images)
        if wait > seconds / 2:
            raise overloaded("wait", f"The wait would be {wait:.2g} s, over half the deadline.")

    def add(self, booking: Booking) -> None:
        self._catch_up()
        self.images += booking.images
        if booking.images > 1:
            self._batches.add(booking)

    def count_answer(self, booking: Booking) -> None:
        self._catch_up()
        self._answers += 1
        self.images -= 1
        booking.unanswered -= 1

    def remove(self, booking: Booking) -> None:
        self._catch_up()
        self.images -= booking.unanswered
        self._batches.discard(booking)

    def _catch_up(self) -> None:
        """Fades what was learnt: in favour of the latest work while busy, and of the guess while idle."""
        now = time.monotonic()
        kept = math.exp((self._updated - now) / _MEMORY_SECONDS)
        self._updated = now
        if self.images:
            self._busy_seconds += (1 - kept) * (_MEMORY_SECONDS - self._busy_seconds)
            self._answers *= kept
        else:
            self._busy_seconds += (1 - kept) * (_GUESS_WEIGHT_SECONDS - self._busy_seconds)
            self._answers += (1 - kept) * (self._guessed_answers - self._answers)


class Admission:
    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        # Large images have decoders of their own, and take too long to say anything about the rest.
        self.ordinary, self._large = Backlog(seconds_per_image=1), Backlog(_LARGE_IMAGE_GUESS_SECONDS)
        self._next_refusal = 0.0

    @property
    def images(self) -> int:
        return self.ordinary.images + self._large.images

    def expected_wait(self) -> float:
        """For one more ordinary image."""
        return self.ordinary.wait(time.monotonic())

    def check_early(self) -> None:
        """Refuses a request before it is read, if even one ordinary image would wait too long."""
        self.ordinary.check(1, time.monotonic(), self._timeout)

    def admit(self, headers: list[Header], callers_seconds: float) -> Booking:
        """The booking stays in its backlog until it is removed."""
        count = len(headers)
        backlog = self._large if any(header.large for header in headers) else self.ordinary
        step = backlog.seconds_per_image() / _BATCH_SHARE
        extra_pixels = max(0, sum(header.pixels for header in headers) - LARGE_PIXELS)
        seconds = self._timeout + (count - 1) * max(step, BATCH_SECONDS_AN_IMAGE) + extra_pixels * _SECONDS_A_PIXEL
        step += _SECONDS_A_PIXEL * sum(header.pixels for header in headers if not header.plain_jpeg) / count
        if callers_seconds < seconds:
            seconds, step = callers_seconds, min(step, callers_seconds / 2 / count)
        booking = Booking(backlog, count, count, time.monotonic(), max(step, 1e-6), seconds)
        backlog.check(count, booking.due(count - 1), seconds)
        backlog.add(booking)
        return booking

    def retry_after(self) -> int:
        """In whole seconds. What is queued is answered or dropped within the time-out, however slow the engine is."""
        return max(1, math.ceil(min(self.expected_wait() / 2, self._timeout)))

    async def pace_refusal(self) -> None:
        """Callers that retry at once would spend the cores on refusals, so a flood of them is answered more slowly."""
        now = time.monotonic()
        earliest = max(self._next_refusal, now - 0.5) + 1 / _PROMPT_REFUSALS_A_SECOND
        self._next_refusal = min(earliest, now + _LONGEST_PAUSE_SECONDS)
        if self._next_refusal > now:
            await asyncio.sleep(self._next_refusal - now)


def overloaded(reason: str, message: str) -> RefusalError:
    metrics.SHED.labels(reason).inc()
    return RefusalError(Code.OVERLOADED, f"The server is overloaded. {message}")
