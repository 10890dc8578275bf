"""How often the answers that an evaluated bundle lets through are wrong."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from oodgate.bundle.manifest import DOUBT
from oodgate.evaluation.measurements import Measurements, ScoredSet, rate_fields
from oodgate_detectors.fitset import UNLABELLED


def error_figures(measured: Measurements) -> dict[str, dict[str, Any]]:
    """Returns figures for the accepted answers, and for any confident ones. With no labels there are none."""
    labelled = measured.labels != UNLABELLED
    if not labelled.any():
        return {}
    wrong = (measured.labels != measured.inliers.predicted)[labelled]
    figures = {}
    for kind in ["accepted", "confident"] if measured.judge.terms.errors else ["accepted"]:
        passed = _passes(measured, measured.inliers, kind)[labelled]
        figures[kind] = rate_fields("coverage", passed) | rate_fields("wrong", wrong[passed])
        unknown = [_passes(measured, measured.outliers[name], kind).mean() for name in measured.own_sets]
        if unknown:
            share, unknown_passed = measured.unknown_share, float(np.mean(unknown))
            answers = (1 - share) * passed.mean() + share * unknown_passed
            errors = (1 - share) * (passed & wrong).mean() + share * unknown_passed
            total = float(errors / answers) if answers else 0
            figures[kind] |= {"unknown_passed": 100 * unknown_passed, "total_wrong": 100 * total}
    return figures


def error_against_coverage(measured: Measurements) -> tuple[NDArray[Any], NDArray[Any]] | None:
    """Returns both as shares, when the accepted and labelled images are taken from the least doubtful on."""
    inliers, labelled = measured.inliers, measured.labels != UNLABELLED
    (rows,) = np.nonzero(labelled & ~measured.rejected(inliers))
    if DOUBT not in inliers.scores or not len(rows):
        return None
    wrong = (measured.labels != inliers.predicted)[rows[np.argsort(inliers.scores[DOUBT][rows])]]
    counts = np.unique(np.linspace(1, len(rows), 200).astype(int))
    return counts / labelled.sum(), wrong.cumsum()[counts - 1] / counts


def _passes(measured: Measurements, images: ScoredSet, kind: str) -> NDArray[np.bool_]:
    if kind == "accepted":
        return ~measured.rejected(images)
    return measured.judge.terms.are_confident(images.scores[measured.bundle.manifest.detector], images.scores[DOUBT])
