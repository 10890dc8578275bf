"""An evaluation as text for the terminal, as JSON, or as one self-contained HTML file."""

from typing import Any

import numpy as np

from oodgate.evaluation import findings
from oodgate.evaluation.error_figures import error_against_coverage, error_figures
from oodgate.evaluation.measurements import Measurements, ScoredSet
from oodgate.reports.thumbnails import Thumbnail, render
from oodgate_detectors.quality import Scores

_THUMBNAILS, _BINS, _RIVALS, _CLASSES_SHOWN = 8, 40, 3, 50
_SKIPPED_SHOWN = 200
_COLUMNS = {
    "auroc": "AUROC",
    "fpr95": "FPR95",
    "caught": "caught",
    "false_alarms": "false alarms",
    "accuracy_on_accepted": "accuracy on accepted",
}


def as_text(measured: Measurements) -> str:
    """What most needs reading comes last, where a terminal leaves it."""
    figures, classes = measured.figures, findings.false_alarms_by_class(measured)
    active = figures["detector"]

    def line(name: str, row: dict[str, Any]) -> str:
        cells = ((f"{row[key]:.1f}" if key in row else "-").rjust(len(title) + 4) for key, title in _COLUMNS.items())
        return f"{name:22}{''.join(cells)}"

    shown = classes if len(classes) <= _CLASSES_SHOWN else classes[:10]
    accuracy = [f"\nAccuracy on all labelled images: {figures['accuracy']:.1f}%."] if "accuracy" in figures else []
    return "\n".join(
        [
            f"{'Mean of all sets, %':22}" + "".join(f"    {title}" for title in _COLUMNS.values()),
            *(line(f"{active} *" if row["name"] == active else row["name"], row) for row in measured.ranking()),
            f"\n* {active} serves. By set:",
            *(line(name, row) for name, row in figures["detectors"][active].items()),
            f"\nFalse alarms by class{'' if shown == classes else ', the worst ten'}:",
            *(
                f"{_printable(row.label):22.21}{row.percent:9.1f}    {row.rejected} of {row.images}"
                + ("    beyond chance" if row.beyond_chance else "")
                for row in shown
            ),
            *(["\nFalse alarms after harmless changes:"] if figures["harmless_changes"] else []),
            *(
                f"{change:22}{row['false_alarms']:9.1f}    scores move by {row['deviations_moved']:.2f} deviations"
                for change, row in figures["harmless_changes"].items()
            ),
            *accuracy,
            *_error_sentences(measured),
            *(f"\nWarning: {warning}" for warning in findings.warnings(measured)),
        ]
    )


def all_figures(measured: Measurements) -> dict[str, Any]:
    by_class = [row._asdict() for row in findings.false_alarms_by_class(measured)]
    found: dict[str, Any] = {"false_alarms_by_class": by_class, "warnings": findings.warnings(measured)}
    found |= {"errors": error_figures(measured), "unknown_share": 100 * measured.unknown_share}
    return measured.figures | found


def as_html(measured: Measurements) -> bytes:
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
        figures=measured.figures,
        warnings=findings.warnings(measured),
        classes=findings.false_alarms_by_class(measured)[:_CLASSES_SHOWN],
        errors=_error_sentences(measured),
        error_chart=_error_chart(measured),
        ranking=ranking,
        skipped=measured.skipped[:_SKIPPED_SHOWN],
        sets=sets,
        false_alarms=_worst(measured, inliers, rejected=True),
    )


def _error_sentences(measured: Measurements) -> list[str]:
    sentences = []
    for kind, row in error_figures(measured).items():
        sentence = f"{row['coverage']:.1f}% of them are {kind}, and {row.get('wrong', 0):.1f}% of those are wrong."
        if "total_wrong" in row:
            sentence += (
                f" {row['unknown_passed']:.1f}% of your OOD images are {kind} too. If {measured.unknown_share:.0%} "
                f"of traffic were like those, {row['total_wrong']:.1f}% of {kind} answers would be wrong."
            )
        sentences.append(sentence)
    return sentences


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


def _printable(text: str) -> str:
    return text if text.isprintable() else repr(text)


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
