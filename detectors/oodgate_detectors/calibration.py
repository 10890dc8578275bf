"""Thresholds and p-values from the scores of held-out, in-distribution images. Needs no torch."""

import bisect
import math
from collections.abc import Iterable
from dataclasses import dataclass

from scipy.special import bdtr, betaincinv

from oodgate_detectors import DetectorError

CONFIDENCE = 0.95


def images_needed(false_alarm_rate: float) -> int:
    return math.ceil(math.log(1 - CONFIDENCE) / math.log1p(-false_alarm_rate))


def threshold_rank(count: int, false_alarm_rate: float) -> int:
    """The largest k such that rejecting above the k-th largest of `count` scores keeps the promise."""
    rank = bisect.bisect_right(range(count), 1 - CONFIDENCE, key=lambda k: bdtr(k, count, false_alarm_rate))
    if not rank:
        raise DetectorError(
            f"A false-alarm rate of {false_alarm_rate:g} needs at least {images_needed(false_alarm_rate)} "
            f"distinct calibration images, and there are {count}."
        )
    return rank


@dataclass(frozen=True)
class Threshold:
    false_alarm_rate: float
    value: float  # reject at or above
    k: int
    n: int

    def true_rate_quantile(self, probability: float) -> float:
        """Over the luck of the calibration draw, the true false-alarm rate follows Beta(k, n + 1 - k)."""
        return float(betaincinv(self.k, self.n + 1 - self.k, probability))


class Calibration:
    """Scores are held as Python floats: the step from a score up to the threshold would round away in float32."""

    def __init__(self, scores: Iterable[float]) -> None:
        self.scores = sorted(map(float, scores))

    def threshold(self, false_alarm_rate: float) -> Threshold:
        n = len(self.scores)
        k = threshold_rank(n, false_alarm_rate)
        return Threshold(false_alarm_rate, math.nextafter(self.scores[-k], math.inf), k, n)

    def p_value(self, score: float) -> float:
        n = len(self.scores)
        return (1 + n - bisect.bisect_left(self.scores, score)) / (n + 1)

    def percentile(self, score: float) -> float:
        """The percentage of calibration scores below this one."""
        return 100 * bisect.bisect_left(self.scores, score) / len(self.scores)
