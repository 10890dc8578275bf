"""From a score to a prediction."""

import functools
import math
from typing import NamedTuple

from oodgate.bundle.manifest import HEAT_SCALE
from oodgate.bundle.reader import Bundle
from oodgate.errors import BundleError, Code, Failure, RefusalError
from oodgate.predictions.meanings import MEANINGS
from oodgate.predictions.outcomes import Outcome, Scored
from oodgate.predictions.replies import ClassProbability, ErrorReply, Explanation, HeatMap, Part, Prediction
from oodgate_detectors import DetectorError
from oodgate_detectors.calibration import Threshold
from oodgate_detectors.error_bound import ErrorBound

_HOT = 0.5


class Terms(NamedTuple):
    """What a prediction is decided by."""

    threshold: Threshold
    errors: ErrorBound | None = None  # where errors are promised too,
    confident_below: float = -math.inf  # and the score that a confident answer must be under

    def is_confident(self, scored: Scored) -> bool | None:
        if self.errors is None:
            return None
        return scored.score < self.confident_below and scored.doubt < self.errors.cut


class Judge:
    def __init__(self, bundle: Bundle) -> None:
        self._bundle, self.manifest = bundle, bundle.manifest
        self.calibration = bundle.calibration(self.manifest.detector)
        self.threshold = self.calibration.threshold(self.manifest.promise.false_alarm_rate)
        self._parts = bundle.part_calibrations(self.manifest.detector)
        self.terms_for = functools.lru_cache(64)(self._terms_for)
        self.terms = self.terms_for(None, None)

    def _terms_for(self, false_alarm_rate: float | None, error_rate: float | None) -> Terms:
        """None means the bundle's own rate."""
        try:
            threshold = self.calibration.threshold(false_alarm_rate) if false_alarm_rate else self.threshold
            rate = error_rate or self.manifest.error_rate
            if rate is None:
                return Terms(threshold)
            # Fewer false alarms accept more images, but the strange ones among them need not be called confident.
            below = min(threshold.value, self.threshold.value)
            answers = self._bundle.labelled_answers(below)
            # A caller who asked only for more rejections still gets a prediction, though none may be confident.
            errors = answers.require(rate) if error_rate else answers.bound(rate) or ErrorBound(rate, -math.inf, 0)
        except (DetectorError, BundleError) as error:
            raise RefusalError(Code.TOO_FEW_CALIBRATION_IMAGES, str(error)) from error
        return Terms(threshold, errors, below)

    def relative(self, score: float) -> float:
        """On a scale that means the same for every detector: 0 at the calibration median, 1 at the threshold."""
        median = self.calibration.scores[len(self.calibration.scores) // 2]
        return (score - median) / max(self.threshold.value - median, 1e-12)

    def reply(self, outcome: Outcome, terms: Terms) -> Prediction | ErrorReply:
        if isinstance(outcome, Failure):
            return ErrorReply.of(outcome.code, outcome.message)
        return self.prediction(outcome, terms)

    def prediction(self, scored: Scored, terms: Terms) -> Prediction:
        labels, threshold = self.manifest.labels, terms.threshold
        top = [
            ClassProbability(class_index=index, label=labels[index], probability=probability)
            for index, probability in zip(scored.classes, scored.probabilities, strict=True)
        ]
        return Prediction(
            class_index=top[0]["class_index"],
            label=top[0]["label"],
            confidence=top[0]["probability"],
            top=top,
            ood_score=scored.score,
            threshold=threshold.value,
            p_value=self.calibration.p_value(scored.score),
            false_alarm_rate=threshold.false_alarm_rate,
            decision="reject" if scored.score >= threshold.value else "accept",
            detector=self.manifest.detector,
            bundle=self.manifest.id,
            confident=terms.is_confident(scored),
            error_rate=terms.errors.error_rate if terms.errors else None,
        )

    def explanation(self, scored: Scored, terms: Terms) -> Explanation:
        prediction, heat_map = self.prediction(scored, terms), None
        parts = {
            name: Part(value=value, percentile=self._parts[name].percentile(value), meaning=MEANINGS.get(name, name))
            for name, value in (scored.parts or {}).items()
        }
        if scored.heat and scored.view:
            heat_map = HeatMap(
                values=scored.heat,
                box=scored.view,
                calibrated=HEAT_SCALE in self._bundle.table,
                strange_all_over=prediction.decision == "reject" and max(map(max, scored.heat)) < _HOT,
            )
        return Explanation(**dict(prediction), parts=parts, heat_map=heat_map, preview=scored.preview)
