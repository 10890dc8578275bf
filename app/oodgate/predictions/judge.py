"""From a score to a prediction."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from oodgate.bundle.manifest import DOUBT
from oodgate.bundle.reader import Bundle
from oodgate.errors import Code, Failure, RefusalError
from oodgate.predictions.meanings import MEANINGS
from oodgate.predictions.outcomes import Outcome, Scored
from oodgate.predictions.replies import ClassProbability, ErrorReply, Explanation, HeatMap, Part, Prediction
from oodgate_detectors import DetectorError
from oodgate_detectors.calibration import Threshold
from oodgate_detectors.error_bound import ErrorBound, LabelledAnswers

_HOT = 0.5


class Terms(NamedTuple):
    """A prediction is decided by these."""

    threshold: Threshold
    strictest: Threshold  # this or the bundle's own, whichever is lower, which a confident answer must pass
    errors: ErrorBound | None = None  # where errors are promised too

    def are_confident(self, scores: Any, doubts: Any) -> Any:
        """Takes numbers or arrays of them."""
        cut = np.float64(self.errors.cut if self.errors else -math.inf)
        return ~self.strictest.rejects(scores) & (doubts < cut)


class Judge:
    """Turns scores into decisions, p-values and confidence, for the server, the library and the reports alike."""

    def __init__(self, bundle: Bundle) -> None:
        self._bundle, self.manifest, table = bundle, bundle.manifest, bundle.table
        detector = self.manifest.detector
        self.calibration = table.calibration(detector)
        self.threshold = self.calibration.threshold(self.manifest.promise.false_alarm_rate)
        self._parts = {part: table.calibration(detector, part) for part in table.detectors[detector].parts}
        self.terms_for = functools.lru_cache(64)(self._terms_for)
        self.terms = self.terms_for(None, None)

    def _terms_for(self, false_alarm_rate: float | None, error_rate: float | None) -> Terms:
        """A rate that is None means the bundle's own. Raises if the calibration images cannot support one."""
        try:
            threshold = self.calibration.threshold(false_alarm_rate) if false_alarm_rate else self.threshold
            # Fewer false alarms accept more images, but the strange ones among them need not be called confident.
            strictest = min(threshold, self.threshold, key=lambda each: each.value)
            rate = error_rate or self.manifest.error_rate
            if rate is None:
                return Terms(threshold, strictest)
            answers = self._answers_accepted_by(strictest)
            # A caller who asked only for more rejections still gets a prediction, though none may be confident.
            errors = answers.require(rate) if error_rate else answers.bound(rate) or ErrorBound(rate, -math.inf, 0)
        except DetectorError as error:
            raise RefusalError(Code.TOO_FEW_CALIBRATION_IMAGES, str(error)) from error
        return Terms(threshold, strictest, errors)

    def _answers_accepted_by(self, threshold: Threshold) -> LabelledAnswers:
        """An image with no label counts as wrong, since nothing shows that those with labels were a fair draw."""
        table = self._bundle.table
        if not (table.answers and self._bundle.can_bound_errors):
            raise DetectorError(
                "A promise on errors needs labelled calibration images. Run `oodgate calibrate --images DIR` with "
                "a folder for each class, or with a CSV of paths and labels."
            )
        scores, doubts = (table.detectors[name].scores.astype(float) for name in (self.manifest.detector, DOUBT))
        rows = table.for_errors & ~threshold.rejects(scores)
        labels, predicted = table.answers.label[rows], table.answers.predicted[rows]
        return LabelledAnswers(doubts[rows], labels != predicted, table.groups[rows], int((labels < 0).sum()))

    def confident_share(self) -> tuple[float, int]:
        """Returns the share of the labelled calibration images that is confident, and how many of them are distinct."""
        table, rows = self._bundle.table, self._bundle.table.for_errors
        scores, doubts = (table.detectors[name].scores[rows] for name in (self.manifest.detector, DOUBT))
        return float(self.terms.are_confident(scores, doubts).mean()), len(np.unique(table.groups[rows]))

    def relative(self, score: float) -> float:
        """Returns the score on a scale that suits every detector: 0 at the calibration median, 1 at the threshold."""
        median = self.calibration.scores[len(self.calibration.scores) // 2]
        return (score - median) / max(self.threshold.value - median, 1e-12)

    def reply(self, outcome: Outcome, terms: Terms) -> Prediction | ErrorReply:
        if isinstance(outcome, Failure):
            return ErrorReply.of(outcome.code, outcome.message)
        return self.prediction(outcome, terms)

    def prediction(self, scored: Scored, terms: Terms) -> Prediction:
        labels, threshold = self.manifest.labels, terms.threshold
        rejected = threshold.rejects(scored.score)
        top = [
            ClassProbability(index, labels[index], probability)
            for index, probability in zip(scored.classes, scored.probabilities, strict=True)
        ]
        return Prediction(
            class_index=top[0].class_index,
            label=top[0].label,
            confidence=top[0].probability,
            top=top,
            ood_score=scored.score,
            threshold=threshold.value,
            p_value=self.calibration.p_value(scored.score),
            false_alarm_rate=threshold.false_alarm_rate,
            decision="reject" if rejected else "accept",
            detector=self.manifest.detector,
            bundle=self.manifest.id,
            confident=bool(terms.are_confident(scored.score, scored.doubt)) if terms.errors else None,
            error_rate=terms.errors.error_rate if terms.errors else None,
            resembles=self.manifest.kinds[scored.kind - 1] if rejected and scored.kind else None,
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
                calibrated=self._bundle.table.heat_scale is not None,
                strange_all_over=prediction.decision == "reject" and max(map(max, scored.heat)) < _HOT,
            )
        return Explanation(**dict(prediction), parts=parts, heat_map=heat_map, preview=scored.preview)
