"""Thresholds and p-values from the scores of held-out, in-distribution images. Needs no torch."""

import bisect
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import bdtr, betaincinv

from oodgate_detectors import DetectorError

CONFIDENCE = 0.95
_RISK_ON_THE_SHARE = 0.01  # taken from the 5%, where the share of the images that belong is itself estimated
_SIGNIFICANCE = 0.01
REPEATS_A_FIT_IMAGE = -1  # in place of a group. Such an image scores too low, so it may only ever raise a threshold.


def images_needed(false_alarm_rate: float, risk: float = 1 - CONFIDENCE) -> int:
    return math.ceil(math.log(risk) / math.log1p(-false_alarm_rate))


def least_share(count: int, drawn: int) -> float:
    """Returns Clopper and Pearson's lower bound on the share of traffic that belongs, from a random draw."""
    return float(betaincinv(count, drawn - count + 1, _RISK_ON_THE_SHARE)) if count else 0


def threshold_rank(count: int, false_alarm_rate: float, risk: float = 1 - CONFIDENCE) -> int:
    """The largest k such that rejecting above the k-th largest of `count` scores keeps the promise."""
    rank = bisect.bisect_right(range(count), risk, key=lambda k: bdtr(k, count, false_alarm_rate))
    if not rank:
        raise DetectorError(
            f"A false-alarm rate of {false_alarm_rate:g} needs at least {images_needed(false_alarm_rate, risk)} "
            f"distinct calibration images, and there are {count}."
        )
    return rank


@dataclass(frozen=True)
class Threshold:
    false_alarm_rate: float
    value: float  # reject at or above
    k: int
    n: int

    def rejects(self, scores: Any) -> Any:
        """Takes a score or an array of them. NumPy would round a plain float to an array's own precision."""
        return scores >= np.float64(self.value)

    def true_rate_quantile(self, probability: float) -> float:
        """Over the luck of the calibration draw, the true false-alarm rate follows Beta(k, n + 1 - k)."""
        return float(betaincinv(self.k, self.n + 1 - self.k, probability))


class Calibration:
    """Scores are held as Python floats: the step from a score up to the threshold would round away in float32.

    Near-duplicates can mislead in two ways. A burst is one draw and not ten, so counting every image overstates the
    evidence. But traffic counts every image, so counting a recurring scene once understates its false alarms.
    So the scores are viewed in each way, and the threshold is the highest of the views'.
    """

    def __init__(
        self, scores: Iterable[float], groups: Iterable[int] | None = None, known_share: float | None = None
    ) -> None:
        """Near-duplicates share a number in `groups`. If unknown images are among them, at least `known_share` are not.

        Unknown images can only raise the k-th largest score, so it is enough to take k from the count of the others.
        """
        self._share = 1 if known_share is None else known_share
        self._risk = 1 - CONFIDENCE - (0 if known_share is None else _RISK_ON_THE_SHARE)
        values = list(map(float, scores))
        rows = zip(range(len(values)) if groups is None else groups, values, strict=True)
        new = [(group, value) for group, value in rows if group != REPEATS_A_FIT_IMAGE]
        first_of_each_group = dict(reversed(new)).values()
        self.scores = sorted(value for _, value in new)
        # Each holds the one before it, so those of equal length are the same.
        views = sorted(first_of_each_group), self.scores, sorted(values)
        self.views = list({len(view): view for view in views}.values())

    def threshold(self, false_alarm_rate: float) -> Threshold:
        thresholds = []
        for view in self.views:
            n = self._known_in(view)
            k = threshold_rank(n, false_alarm_rate, self._risk)
            thresholds.append(Threshold(false_alarm_rate, math.nextafter(view[-k], math.inf), k, n))
        return max(thresholds, key=lambda threshold: threshold.value)

    def p_value(self, score: float) -> float:
        shares = ((1 + len(view) - bisect.bisect_left(view, score)) / (self._known_in(view) + 1) for view in self.views)
        return min(max(shares), 1.0)

    def percentile(self, score: float) -> float:
        """The percentage of calibration scores below this one."""
        return 100 * bisect.bisect_left(self.scores, score) / len(self.scores)

    @property
    def distinct(self) -> int:
        """The number of separate draws of known images."""
        return self._known_in(self.views[0])

    def exceeds(self, old: Threshold) -> bool:
        """Whether an older threshold rejects more of these scores than the luck of both draws explains."""
        from scipy.stats import betabinom  # slow to import, and the server does without

        draws = len(self.views[0])
        # Copies add no evidence, so each view's share is taken as a count among the distinct images.
        rejected = max(round(draws * np.mean(old.rejects(np.array(view)))) for view in self.views)
        return bool(betabinom.sf(rejected - 1, draws, old.k, old.n + 1 - old.k) < _SIGNIFICANCE)

    def _known_in(self, view: list[float]) -> int:
        return int(self._share * len(view))
