"""An evaluation as JSON, or as one self-contained HTML file."""

from typing import Any

import numpy as np

from oodgate.evaluation import findings
from oodgate.evaluation.error_figures import error_against_coverage, error_figures
from oodgate.evaluation.measurements import Measurements, ScoredSet
from oodgate.evaluation.outlook import outlook
from oodgate.evaluation.text import alert_sentence, error_sentences
from oodgate.reports.thumbnails import Thumbnail, render
from oodgate_detectors.quality import Scores

_THUMBNAILS, _BINS, _RIVALS, _CLASSES_SHOWN = 8, 40, 3, 50
_SKIPPED_SHOWN = 200


def all_figures(measured: Measurements) -> dict[str, Any]:
    by_class = [row._asdict() for row in findings.false_alarms_by_class(measured)]
    found: dict[str, Any] = {"false_alarms_by_class": by_class, "warnings": findings.warnings(measured)}
    found |= {"errors": error_figures(measured), "unknown_share": 100 * measured.unknown_share}
    return measured.figures | found | outlook(measured)


def as_html(measured: Measurements, figures: dict[str, Any]) -> bytes:
    manifest, inliers, ranking = measured.bundle.manifest, measured.inliers, measured.ranking()
    active, threshold = manifest.detector, manifest.promise.threshold
    curves = list(dict.fromkeys([active, *(row["name"] for row in ranking)]))[: 1 + _RIVALS]
    sets = {
        name: {
            "histogram": _histogram(inliers.scores[active], outliers.scores[active], threshold),
            "roc": {detector: _roc(inliers.scores[detector], outliers.scores[detector]) for detector in curves},
            "misses": _worst(measured, outliers, rejected=False),
        }
        for name, outliers in measured.outliers.items()
    }
    return render(
        "report.html",
        manifest=manifest,
        figures=figures,
        leading_sets=measured.leading_sets,
        alert=alert_sentence(figures),
        best=findings.best_detector(measured),
        classes=findings.false_alarms_by_class(measured)[:_CLASSES_SHOWN],
        errors=error_sentences(measured),
        error_chart=_error_chart(measured),
        ranking=ranking,
        skipped=measured.skipped[:_SKIPPED_SHOWN],
        sets=sets,
        false_alarms=_worst(measured, inliers, rejected=True),
    )


def _error_chart(measured: Measurements) -> dict[str, Any] | None:
    """Draws it in a unit square, whose top is `most`."""
    curve, promised = error_against_coverage(measured), measured.bundle.manifest.error_rate or 0
    if curve is None:
        return None
    coverage, errors = curve
    most = 1.25 * max(errors[-1], promised, 0.01)
    confident = error_figures(measured).get("confident", {}).get("coverage", 0) / 100
    points = _points(coverage, (errors / most).clip(max=1))
    return {"points": points, "most": most, "promise": 1 - promised / most, "confident": confident}


def _histogram(inliers: Scores, outliers: Scores, threshold: float) -> dict[str, Any]:
    """Draws outlines in a unit square. The most extreme scores join the end bins, so as not to squash the rest."""
    low, high = np.percentile(np.concatenate([inliers, outliers]), [0.5, 99.5])
    edges = np.histogram_bin_edges([low, high, threshold], _BINS)
    shares = [np.histogram(s.clip(edges[0], edges[-1]), edges)[0] / len(s) for s in (inliers, outliers)]
    steps = np.linspace(0, 1, _BINS + 1).repeat(2)
    outlines = [_points(steps, np.r_[0, share.repeat(2), 0] / np.max(shares)) for share in shares]
    return {
        "outlines": outlines,
        "low": edges[0],
        "high": edges[-1],
        "threshold": (threshold - edges[0]) / np.ptp(edges),
    }


def _roc(inliers: Scores, outliers: Scores) -> str:
    cuts = np.r_[np.inf, np.quantile(np.concatenate([inliers, outliers]), np.linspace(1, 0, 200))]
    alarms, caught = (1 - np.sort(scores).searchsorted(cuts) / len(scores) for scores in (inliers, outliers))
    return _points(alarms, caught)


def _points(x: Any, y: Any) -> str:
    return " ".join(f"{across:.3f},{1 - up:.3f}" for across, up in zip(x, y, strict=True))


def _worst(measured: Measurements, images: ScoredSet, *, rejected: bool) -> list[Thumbnail]:
    """Returns the images with this decision that are furthest from the threshold."""
    manifest = measured.bundle.manifest
    scores, threshold = images.scores[manifest.detector], manifest.promise.threshold
    (rows,) = np.nonzero(measured.rejected(images) == rejected)
    return [
        Thumbnail.of(images.picture(row), images.names[row], manifest.labels[images.predicted[row]], scores[row])
        for row in rows[np.argsort(-abs(scores[rows] - threshold))][:_THUMBNAILS]
    ]
