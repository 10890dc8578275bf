"""Seeing that traffic has changed, from p-values that lean low long before they cross the threshold. Needs no torch.

On unchanged traffic, the share x of N images with p <= a is beta-binomial, and asin(sqrt(x)) is close to normal with
the deviation sqrt(1/N + 1/n) / 2, for n calibration images. The alert's rules hold the same formula in PromQL.
"""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

LEVELS = 0.05, 0.1, 0.2, 0.35
DEVIATIONS = 3.5
LEAST_COUNT = 10  # under this, the normal curve is no guide
_USUALLY = 0.84  # deviations more, for an alert four times in five


def expected_shares(calibration_images: int) -> NDArray[np.float64]:
    """Returns the share of unchanged traffic whose p-values are at or under each level."""
    return np.floor(np.multiply(LEVELS, calibration_images + 1) + 1e-9) / (calibration_images + 1)


def least_ood_share(p_values: ArrayLike, calibration_images: int) -> float:
    """Returns a share of these images that is surely unlike the calibration images, or 0."""
    shares, count = _shares(p_values), np.size(p_values)
    lower = _lowered(shares, DEVIATIONS * _deviation(count, calibration_images))
    expected = expected_shares(calibration_images)
    return float(((lower - expected) / (1 - expected) * (count * shares >= LEAST_COUNT)).max().clip(0))


def share_noticed(p_values_of_unknowns: ArrayLike, requests: float, calibration_images: int) -> float | None:
    """Returns the least share of traffic at which images like these usually alert, or None if no share would."""
    expected, tried = expected_shares(calibration_images), np.arange(1, 101)[:, None] / 100
    mixed = (1 - tried) * expected + tried * _shares(p_values_of_unknowns)
    alerts = _lowered(mixed, (DEVIATIONS + _USUALLY) * _deviation(requests, calibration_images)) > expected
    return next(iter(tried[alerts.any(1), 0].tolist()), None)


def _shares(p_values: ArrayLike) -> NDArray[np.float64]:
    return np.less_equal.outer(p_values, LEVELS).mean(0)


def _deviation(requests: float, calibration_images: int) -> float:
    return math.sqrt(1 / requests + 1 / calibration_images) / 2


def _lowered(shares: NDArray[np.float64], angle: float) -> NDArray[np.float64]:
    return np.sin((np.arcsin(np.sqrt(shares.clip(max=1))) - angle).clip(0)) ** 2
