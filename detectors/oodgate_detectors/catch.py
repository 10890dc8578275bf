"""Estimating the share of unknown images that a threshold catches, from traffic that is only partly answered.

The answered images were chosen for their high scores, so their own catch would flatter. Instead, the odds that an image
is unknown are fitted as exp(a + b . scores), from two kinds of evidence: the answers, and how much more often traffic
reaches a score than the calibration images do. That gives every unanswered image a chance of being unknown.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import expit, log_expit

from oodgate_detectors.quality import Estimate

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

_DRAWS = 200
_PRIOR = 0.5  # the weight that keeps slopes finite when the answers separate cleanly
_FURTHEST = 8  # in deviations


def chances_of_being_unknown(traffic: Floats, calibration: Floats, belongs: Mask, does_not: Mask) -> Floats:
    """Returns a row of chances for each of many plausible fits. Both sets have a column for each kind of score.

    The scores of answered images must not rest on their own answers.
    """
    scores = (np.r_[traffic, calibration] - calibration.mean(0)) / calibration.std(0).clip(1e-9)
    inputs, count = np.c_[np.ones(len(scores)), scores.clip(-_FURTHEST, _FURTHEST)], len(traffic)
    unanswered = ~(belongs | does_not)

    def loss_and_slopes(weights: Floats) -> tuple[float, Floats]:
        """Each image is one of three: a calibration image, known traffic or unknown traffic."""
        known, odds = weights[0], inputs @ weights[1:]
        any_traffic = known - log_expit(-odds)
        own = np.where(belongs, known, np.where(does_not, known + odds[:count], any_traffic[:count]))
        loss = -log_expit(-any_traffic).sum() - own.sum() + _PRIOR * (weights[2:] ** 2).sum() / 2
        by_odds = expit(any_traffic) * expit(odds)
        by_odds[:count] -= np.where(unanswered, expit(odds[:count]), does_not)
        return loss, np.r_[expit(any_traffic).sum() - count, inputs.T @ by_odds] + _PRIOR * np.r_[0, 0, weights[2:]]

    start = np.r_[np.log(count / len(calibration)), -3, np.full(traffic.shape[1], 0.5)]
    best = minimize(loss_and_slopes, start, jac=True).x
    curvature = np.array([loss_and_slopes(best + 1e-4 * step)[1] / 1e-4 for step in np.eye(len(best))])
    spread = np.linalg.pinv((curvature + curvature.T) / 2)
    draws = np.random.default_rng(0).multivariate_normal(best, spread, _DRAWS, check_valid="ignore")
    return np.where(unanswered, expit(draws[:, 1:] @ inputs[:count].T), does_not)


def share_caught(chances: Floats, rejected: Mask) -> Estimate:
    """In percent. The interval covers the doubt in the fit, and the luck of which unknown images the traffic held."""
    caught, missed = chances[:, rejected].sum(1), chances[:, ~rejected].sum(1)
    draws = np.random.default_rng(0).beta(caught + 0.5, missed + 0.5, (10, len(chances)))
    return Estimate(*np.percentile(100 * draws, [50, 2.5, 97.5]).tolist())
