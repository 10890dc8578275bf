"""What an evaluation shows that the user should act on."""

import itertools
from typing import NamedTuple

import numpy as np
from scipy.special import bdtrc, ndtri

from oodgate.evaluation.error_figures import error_figures
from oodgate.evaluation.measurements import Measurements
from oodgate_detectors.quality import auroc_gain

_SIGNIFICANCE = 0.05  # for all classes together, and for all detectors together
_GAIN_WORTH_SWITCHING = 1.0  # AUROC points


class ClassAlarms(NamedTuple):
    label: str
    rejected: int
    images: int
    beyond_chance: bool

    @property
    def percent(self) -> float:
        return 100 * self.rejected / self.images


def false_alarms_by_class(measured: Measurements) -> list[ClassAlarms]:
    """Returns the worst class first. An image with no label counts for its predicted class."""
    manifest, inliers = measured.bundle.manifest, measured.inliers
    classes = np.where(measured.labels < 0, inliers.predicted, measured.labels)
    counts = np.bincount(classes)
    rejections = np.bincount(classes, measured.rejected(inliers)).astype(int)
    level, rate = _SIGNIFICANCE / np.count_nonzero(counts), manifest.promise.false_alarm_rate
    rows = [
        ClassAlarms(label, rejected, images, bool(bdtrc(rejected - 1, images, rate) < level))
        for label, rejected, images in zip(manifest.labels, rejections.tolist(), counts.tolist(), strict=False)
        if images
    ]
    return sorted(rows, key=lambda row: (not row.beyond_chance, -row.percent, -row.images))


def warnings(measured: Measurements) -> list[str]:
    figures, found = measured.figures, []
    served, promised = figures["at_threshold"][figures["detector"]], figures["promised_false_alarms"]
    if measured.breaks_its_promise:
        found.append(
            f"The promise is broken: {served['false_alarms']:.1f}% false alarms, where at most {promised:g}% were "
            "promised. These images are unlike the calibration images: run `oodgate calibrate` on some like them."
        )
    error_rate, confident = measured.bundle.manifest.error_rate, error_figures(measured).get("confident", {})
    if error_rate and confident.get("wrong_ci", [0])[0] > 100 * error_rate:
        found.append(
            f"The promise on errors is broken: {confident['wrong']:.1f}% of confident answers are wrong, where at most "
            f"{100 * error_rate:g}% were promised. Calibrate on labelled images like these."
        )
    hit = [f"{c.label!r} ({c.rejected} of {c.images})" for c in false_alarms_by_class(measured) if c.beyond_chance]
    if hit:
        found.append(
            f"Rejected more often than chance explains: {', '.join(hit[:10])}. The promise covers all classes "
            "together. Fit on more images of these, like the ones that you serve."
        )
    for change, after in figures["harmless_changes"].items():
        if after["false_alarms_ci"][0] > promised and after["deviations_moved"] and not measured.breaks_its_promise:
            found.append(
                f"After the change {change}, false alarms are {after['false_alarms']:.1f}%. "
                "If callers do that to their images, calibrate on images that have been through it."
            )
    found += _better_detector(measured)
    if measured.skipped:
        found.append(f"Unreadable files left out of these figures: {len(measured.skipped)}.")
    if measured.repeats:
        found.append(
            f"{measured.repeats} in-distribution images repeat a fit or taught image or each other, "
            "which flatters the figures."
        )
    if measured.wrong_order:
        found.append(measured.wrong_order)
    return found


def best_detector(measured: Measurements) -> str | None:
    """Returns the one that leads every other beyond chance, if there is one."""
    first, *others = (row["name"] for row in measured.ranking())
    return first if others and all(_clear_gain(measured, first, other) for other in others) else None


def _better_detector(measured: Measurements) -> list[str]:
    serving = measured.bundle.manifest.detector
    catching_more = itertools.takewhile(lambda row: row["name"] != serving, measured.ranking())
    for name in (row["name"] for row in catching_more if "caught" in row):
        if gain := _clear_gain(measured, name, serving):
            return [
                f"{name} does clearly better than {serving} on these sets, by {gain:.1f} points of AUROC. "
                f"If they are like what you must reject, switch with `oodgate calibrate --detector {name}`."
            ]
    return []


def _clear_gain(measured: Measurements, detector: str, other: str) -> float:
    """Returns the lead in mean AUROC, or 0 unless it is beyond chance and worth having."""
    inliers, sets = measured.inliers.scores, measured.outliers.values()
    gain, error = auroc_gain(*((inliers[name], [own.scores[name] for own in sets]) for name in (detector, other)))
    return gain if gain >= max(_GAIN_WORTH_SWITCHING, ndtri(1 - _SIGNIFICANCE / len(inliers)) * error) else 0
