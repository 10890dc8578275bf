"""Counting the signs of changed traffic, for one bundle and one source, so that a new bundle starts afresh."""

from collections.abc import Iterator

from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily

from oodgate.monitoring import metrics
from oodgate.predictions.judge import Judge
from oodgate_detectors.drift import LEVELS, expected_shares

_REJECTED, _NOT_CONFIDENT = "rejected", "not_confident"
_LOW_P = [f"p<={level}" for level in LEVELS]


class SignCounts:
    def __init__(self, judge: Judge, source: str) -> None:
        """Every series starts now at zero, so that they all cover the same requests."""
        labels, self._promises_errors = (judge.manifest.id, source), bool(judge.terms.errors)
        self._all = metrics.SOURCE_PREDICTIONS.labels(*labels)
        self._rejected, self._not_confident, *low_p = (
            metrics.SIGNS.labels(*labels, sign) for sign in (_REJECTED, _NOT_CONFIDENT, *_LOW_P)
        )
        self._low_p = list(zip(LEVELS, low_p, strict=True))

    def count(self, p_value: float, *, rejected: bool, confident: bool) -> None:
        self._all.inc()
        if rejected:
            self._rejected.inc()
        if self._promises_errors and not confident:
            self._not_confident.inc()
        for level, counter in self._low_p:
            if p_value <= level:
                counter.inc()


def expectations(judge: Judge) -> Iterator[Metric]:
    """Yields how often each sign shows in unchanged traffic, and on how many images that figure rests."""
    threshold, images = judge.threshold, judge.calibration.distinct
    signs = {sign: (share, images) for sign, share in zip(_LOW_P, expected_shares(images), strict=True)}
    # Never under the promise, so that an alert on rejections alone always means that it is broken.
    signs[_REJECTED] = threshold.false_alarm_rate, images
    if judge.terms.errors:
        share, labelled = judge.confident_share()
        signs[_NOT_CONFIDENT] = 1 - share, labelled
    meanings = {"expected_share": "Its share of unchanged traffic.", "images": "The images behind that share."}
    for column, (name, meaning) in enumerate(meanings.items()):
        family = GaugeMetricFamily(f"oodgate_sign_{name}", meaning, labels=["bundle", "sign"])
        for sign, values in signs.items():
            family.add_metric([judge.manifest.id, sign], values[column])
        yield family
