"""What would change the catch: other false-alarm rates, and the one step that should help most."""

from typing import Any

import numpy as np

from oodgate.bundle.manifest import MEMORY, TAUGHT
from oodgate.evaluation.measurements import Measurements
from oodgate_detectors import DetectorError
from oodgate_detectors.drift import share_noticed

_RATES = 0.01, 0.02, 0.05, 0.1, 0.2
_REQUESTS = 1000
_ENOUGH, _WORTH_A_STEP = 90, 3  # in points of the catch
# About what share of the missed images each step recovered on the open-set tasks.
_BY_TEACHING, _BY_A_REFERENCE, _BY_A_REFERENCE_ONCE_TAUGHT = 0.45, 0.15, 0.5
_SPENT_WITH_PLENTY = 0.8  # of the promised rate, by 2,000 calibration images


def outlook(measured: Measurements) -> dict[str, Any]:
    """Returns figures in percent, for the user's own OOD sets if there are any."""
    calibration, serving = measured.judge.calibration, measured.bundle.manifest.detector
    unknown = np.concatenate([measured.outliers[name].scores[serving] for name in measured.leading_sets])
    noticed = share_noticed(list(map(calibration.p_value, unknown)), _REQUESTS, calibration.distinct)
    rates = _other_rates(measured)
    return {
        "by_promised_rate": rates,
        "alert": {"requests": _REQUESTS, "share_noticed": noticed and 100 * noticed},
        "next_step": _next_step(measured, rates),
    }


def _other_rates(measured: Measurements) -> list[dict[str, float]]:
    """Leaves out those that the calibration images are too few for."""
    rows, manifest = [], measured.bundle.manifest
    for rate in sorted({*_RATES, manifest.promise.false_alarm_rate}):
        try:
            threshold = measured.judge.calibration.threshold(rate)
        except DetectorError:
            continue
        false_alarms = 100 * float(threshold.rejects(measured.inliers.scores[manifest.detector]).mean())
        rows.append(
            {"promised": 100 * rate, "false_alarms": false_alarms, "caught": _caught(measured, threshold.value)}
        )
    return rows


def _caught(measured: Measurements, threshold: float) -> float:
    sets = (measured.outliers[name].scores[measured.bundle.manifest.detector] for name in measured.leading_sets)
    return 100 * float(np.mean([np.mean(scores >= threshold) for scores in sets]))


def _next_step(measured: Measurements, rates: list[dict[str, float]]) -> str:
    manifest, threshold = measured.bundle.manifest, measured.judge.threshold
    if measured.breaks_its_promise:
        return (
            "Calibrate on images like these, since the promise does not hold for them: oodgate calibrate --images DIR"
        )
    caught = _caught(measured, threshold.value)
    if caught >= _ENOUGH:
        return "None is needed for images like these."
    known = np.r_[measured.judge.calibration.scores, measured.inliers.scores[manifest.detector]]
    with_plenty = _caught(measured, np.quantile(known, 1 - _SPENT_WITH_PLENTY * threshold.false_alarm_rate))
    gains = {
        f"Calibrate on more images than {threshold.n}. With 2,000 it would catch about {with_plenty:.0f}% under the "
        "same promise, and traffic will do: oodgate review --for calibration": with_plenty - caught
    }
    is_taught = manifest.detector == TAUGHT
    if not is_taught:
        first = "" if MEMORY in manifest.files else "Fit it again with this release. "
        gains[f"{first}Teach it with about 100 answers on your traffic: oodgate review"] = _BY_TEACHING * (100 - caught)
    if manifest.would_learn_from_a_reference:
        step = "Fit again with --reference" + (", and teach it the same answers." if is_taught else "")
        gains[step] = (_BY_A_REFERENCE_ONCE_TAUGHT if is_taught else _BY_A_REFERENCE) * (100 - caught)
    best = max(gains, key=gains.__getitem__)
    looser = [row for row in rates if row["promised"] > 100 * threshold.false_alarm_rate]
    if gains[best] >= _WORTH_A_STEP:
        return best
    if looser and looser[0]["caught"] - caught >= _WORTH_A_STEP:
        return f"Allow more false alarms: oodgate calibrate --false-alarm-rate {looser[0]['promised'] / 100:g}"
    return "Teach it with more answers on your traffic: oodgate review"
