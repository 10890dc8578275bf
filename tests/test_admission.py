"""Who is let in and when they are answered, on a simulated clock."""

import heapq
import itertools
import math
import time

import pytest

from oodgate.api.admission import Admission
from oodgate.errors import RefusalError
from oodgate.imaging.header import Header

PHOTO, HUGE = Header(500, 375, "4:2:0"), Header(10_000, 10_000)


class Simulation:
    """An engine that takes the image which is due first, at a fixed rate."""

    def __init__(self, monkeypatch, rate, guessed_rate=None):
        self.now, self.rate = 0.0, rate
        monkeypatch.setattr(time, "monotonic", lambda: self.now)
        self.admission = Admission(timeout=10)
        self.admission.ordinary.guess(1 / (guessed_rate or rate))
        self._queue, self._order = [], itertools.count()

    def send(self, images=1, seconds=math.inf):
        booking = self.admission.admit([PHOTO] * images, seconds)
        for index in range(images):
            heapq.heappush(self._queue, (booking.due(index), next(self._order), booking))
        return booking

    def answer_one(self):
        """The request that this finishes, if any."""
        self.now += 1 / self.rate
        *_, booking = heapq.heappop(self._queue)
        booking.backlog.count_answer(booking)
        if booking.unanswered:
            return None
        booking.backlog.remove(booking)
        return booking


@pytest.mark.parametrize("rate", [20, 2000])
def test_the_engines_rate_is_learnt(monkeypatch, rate):
    service = Simulation(monkeypatch, rate, guessed_rate=10 * rate)
    for _ in range(3 * rate):
        service.send()
    while service.now < 20:
        service.answer_one()
        service.send()
    assert service.admission.expected_wait() == pytest.approx(3, rel=0.05)
    with pytest.raises(RefusalError, match="overloaded"):
        service.send(seconds=5)


@pytest.mark.parametrize(
    ("rate", "callers", "their_images"), [(30, 1, 1), (30, 64, 1), (30, 8, 8), (2, 2, 1), (900, 64, 1)]
)
def test_a_full_batch_and_other_callers_are_all_answered_in_time(monkeypatch, rate, callers, their_images):
    service = Simulation(monkeypatch, rate)
    for _ in range(callers):
        service.send(their_images)
    batch, slowest_other = service.send(256), 0
    while (finished := service.answer_one()) is not batch:
        if finished:
            slowest_other = max(slowest_other, service.now - finished.start)
            service.send(their_images)
    assert service.now < batch.seconds
    assert 0 < slowest_other < 2 * (callers + 1) * their_images / rate


def test_batches_cannot_take_the_whole_engine(monkeypatch):
    service = Simulation(monkeypatch, 30)
    for _ in range(4):
        service.send(256)
    with pytest.raises(RefusalError, match="overloaded"):
        service.send(256)
    assert service.send(16).seconds < 15


def test_a_deadline_grows_with_images_and_pixels_unless_the_caller_sets_one(monkeypatch):
    def deadline(headers, seconds=math.inf):
        return Simulation(monkeypatch, 1000).admission.admit(headers, seconds).seconds

    assert deadline([PHOTO]) == 10
    assert deadline([PHOTO] * 101) == 35
    assert deadline([HUGE]) == 17.5
    assert deadline([PHOTO] * 101, seconds=20) == 20


def test_a_slow_spell_is_forgotten_while_idle_and_retry_after_stays_short(monkeypatch):
    service = Simulation(monkeypatch, 30)
    stuck = [service.send() for _ in range(100)]
    service.now += 600
    assert service.admission.retry_after() == 10
    for booking in stuck:
        booking.backlog.remove(booking)
    service.now += 15
    assert len([service.send() for _ in range(100)]) == service.admission.images


def test_large_images_do_not_make_the_rest_look_slow(monkeypatch):
    service = Simulation(monkeypatch, 30)
    service.admission.admit([HUGE] * 2, math.inf)
    service.now += 9
    assert len([service.send() for _ in range(100)]) == service.admission.images - 2
