"""An evaluation as a table for the terminal, or as one self-contained HTML file."""

import base64
import io
from typing import Any, NamedTuple

import jinja2
import numpy as np
from PIL import Image

from oodgate.offline.evaluate import Evaluation, ScoredSet
from oodgate_detectors.quality import Scores

_THUMBNAILS, _BINS, _RIVALS = 8, 40, 3


class Thumbnail(NamedTuple):
    source: str
    name: str
    label: str
    score: float


def as_table(evaluation: Evaluation) -> str:
    figures = evaluation.figures
    active, columns = figures["detector"], ("auroc", "fpr95", "caught", "false_alarms", "accuracy_on_accepted")

    def line(name: str, row: dict[str, Any]) -> str:
        return f"{name:20}" + "".join(f"{row[key]:14.1f}" if key in row else f"{'-':>14}" for key in columns)

    heading = "".join(f"{title:>14}" for title in ("AUROC", "FPR95", "caught", "false alarms", "accuracy"))
    return "\n".join(
        [
            f"{'Mean of all sets, %':20}{heading}",
            *(line(f"{active} *" if row["name"] == active else row["name"], row) for row in evaluation.ranking()),
            f"\n* {active} serves. By set:",
            *(line(name, row) for name, row in figures["detectors"][active].items()),
        ]
    )


def as_html(evaluation: Evaluation) -> str:
    manifest, inliers, ranking = evaluation.bundle.manifest, evaluation.inliers, evaluation.ranking()
    active, threshold = manifest.detector, manifest.promise.threshold
    curves = list(dict.fromkeys([active, *(row["name"] for row in ranking)]))[: 1 + _RIVALS]
    sets = {
        name: {
            "histogram": _histogram(inliers.scores[active], outliers.scores[active], threshold),
            "roc": {detector: _roc(inliers.scores[detector], outliers.scores[detector]) for detector in curves},
            "misses": _worst(evaluation, outliers, rejected=False),
        }
        for name, outliers in evaluation.outliers.items()
    }
    templates = jinja2.Environment(loader=jinja2.PackageLoader("oodgate.offline", "."), autoescape=True)
    return templates.get_template("report.html").render(
        manifest=manifest,
        figures=evaluation.figures,
        repeats=evaluation.repeats,
        ranking=ranking,
        sets=sets,
        false_alarms=_worst(evaluation, inliers, rejected=True),
    )


def _histogram(inliers: Scores, outliers: Scores, threshold: float) -> dict[str, Any]:
    """Outlines in a unit square. The few most extreme scores join the end bins, so as not to squash the rest."""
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


def _worst(evaluation: Evaluation, images: ScoredSet, *, rejected: bool) -> list[Thumbnail]:
    """Of the images with this prediction, those furthest from the threshold."""
    manifest = evaluation.bundle.manifest
    scores, threshold = images.scores[manifest.detector], manifest.promise.threshold
    (rows,) = np.nonzero((scores >= threshold) == rejected)
    thumbnails = []
    for row in rows[np.argsort(-abs(scores[rows] - threshold))][:_THUMBNAILS]:
        picture, file = Image.fromarray(images.picture(row)), io.BytesIO()
        picture.thumbnail((160, 160))
        picture.save(file, "JPEG", quality=80)
        source = f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
        thumbnails.append(Thumbnail(source, images.names[row], manifest.labels[images.predicted[row]], scores[row]))
    return thumbnails
