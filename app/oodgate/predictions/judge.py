"""From a score to a prediction."""

import functools

from oodgate.bundle.reader import Bundle
from oodgate.errors import Code, Failure, RefusalError
from oodgate.predictions.outcomes import Outcome, Scored
from oodgate.predictions.replies import ClassProbability, ErrorReply, Explanation, HeatMap, Part, Prediction
from oodgate_detectors import DetectorError
from oodgate_detectors.calibration import Threshold


class Judge:
    def __init__(self, bundle: Bundle) -> None:
        self.manifest = manifest = bundle.manifest
        self.calibration = bundle.calibration(manifest.detector)
        self.threshold = self.calibration.threshold(manifest.promise.false_alarm_rate)
        self._parts = bundle.part_calibrations(manifest.detector)
        self._threshold_at = functools.lru_cache(64)(self.calibration.threshold)

    def threshold_for(self, false_alarm_rate: float | None) -> Threshold:
        try:
            return self.threshold if false_alarm_rate is None else self._threshold_at(false_alarm_rate)
        except DetectorError as error:
            raise RefusalError(Code.TOO_FEW_CALIBRATION_IMAGES, str(error)) from error

    def relative(self, score: float) -> float:
        """On a scale that means the same for every detector: 0 at the calibration median, 1 at the threshold."""
        median = self.calibration.scores[len(self.calibration.scores) // 2]
        return (score - median) / max(self.threshold.value - median, 1e-12)

    def reply(self, outcome: Outcome, threshold: Threshold) -> Prediction | ErrorReply:
        if isinstance(outcome, Failure):
            return ErrorReply.of(outcome.code, outcome.message)
        return self.prediction(outcome, threshold)

    def prediction(self, scored: Scored, threshold: Threshold) -> Prediction:
        labels = self.manifest.labels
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
        )

    def explanation(self, scored: Scored, threshold: Threshold) -> Explanation:
        parts = {
            name: Part(value=value, percentile=self._parts[name].percentile(value))
            for name, value in (scored.parts or {}).items()
        }
        heat_map = HeatMap(values=scored.heat, box=scored.view) if scored.heat and scored.view else None
        return Explanation(**dict(self.prediction(scored, threshold)), parts=parts, heat_map=heat_map)
