"""How often the answers that an evaluated bundle lets through are wrong."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from oodgate.bundle.manifest import DOUBT
from oodgate.offline.evaluate import Evaluation, ScoredSet, rate_fields
from oodgate_detectors.fitset import UNLABELLED


def error_figures(evaluation: Evaluation) -> dict[str, dict[str, Any]]:
    """For the accepted answers, and for the confident ones if the bundle promises those. Empty with no labels."""
    labelled = evaluation.labels != UNLABELLED
    if not labelled.any():
        return {}
    wrong, bound = (evaluation.labels != evaluation.inliers.predicted)[labelled], evaluation.bundle.error_bound()
    cuts = {"accepted": np.inf} | ({"confident": bound.cut} if bound else {})
    figures = {}
    for kind, cut in cuts.items():
        passed = _passes(evaluation, evaluation.inliers, cut)[labelled]
        figures[kind] = rate_fields("coverage", passed) | rate_fields("wrong", wrong[passed])
        unknown = [_passes(evaluation, evaluation.outliers[name], cut).mean() for name in evaluation.own_sets]
        if unknown:
            share, unknown_passed = evaluation.unknown_share, float(np.mean(unknown))
            answers = (1 - share) * passed.mean() + share * unknown_passed
            errors = (1 - share) * (passed & wrong).mean() + share * unknown_passed
            total = float(errors / answers) if answers else 0
            figures[kind] |= {"unknown_passed": round(100 * unknown_passed, 2), "total_wrong": round(100 * total, 2)}
    return figures


def error_against_coverage(evaluation: Evaluation) -> tuple[NDArray[Any], NDArray[Any]] | None:
    """As shares, when the accepted and labelled images are taken from the least doubtful on."""
    inliers, labelled = evaluation.inliers, evaluation.labels != UNLABELLED
    (rows,) = np.nonzero(labelled & _passes(evaluation, inliers, np.inf))
    if DOUBT not in inliers.scores or not len(rows):
        return None
    wrong = (evaluation.labels != inliers.predicted)[rows[np.argsort(inliers.scores[DOUBT][rows])]]
    counts = np.unique(np.linspace(1, len(rows), 200).astype(int))
    return counts / labelled.sum(), wrong.cumsum()[counts - 1] / counts


def _passes(evaluation: Evaluation, images: ScoredSet, cut: float) -> NDArray[np.bool_]:
    manifest = evaluation.bundle.manifest
    accepted = images.scores[manifest.detector] < manifest.promise.threshold
    return accepted if cut == np.inf else accepted & (images.scores[DOUBT] < cut)
