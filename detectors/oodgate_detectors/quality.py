"""How well scores separate in-distribution images from the rest. All results are in percent."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtrc, betaincinv

Scores = NDArray[np.floating[Any]]
_RESAMPLES = 400


class Estimate(NamedTuple):
    """A value and its 95% confidence interval."""

    value: float
    low: float
    high: float


def auroc(inliers: Scores, outliers: Scores) -> float:
    return float(100 * _share_below(inliers, outliers).mean())


def auroc_estimate(inliers: Scores, outliers: Scores) -> Estimate:
    """With DeLong's interval."""
    wins, losses = _share_below(inliers, outliers), _share_below(outliers, inliers)
    value, reach = float(wins.mean()), 1.96 * math.sqrt(wins.var() / len(wins) + losses.var() / len(losses))
    return Estimate(100 * value, 100 * max(value - reach, 0), 100 * min(value + reach, 1))


def auroc_gain(first: tuple[Scores, list[Scores]], second: tuple[Scores, list[Scores]]) -> tuple[float, float]:
    """By how much one detector's mean AUROC is above another's, and DeLong's standard error of that.

    Each is given as its scores for the same inliers, and for the same sets of outliers.
    """
    (inliers, sets), (other_inliers, other_sets) = first, second
    pairs = list(zip(sets, other_sets, strict=True))
    wins = [_share_below(inliers, own) - _share_below(other_inliers, other) for own, other in pairs]
    losses = np.mean([_share_below(own, inliers) - _share_below(other, other_inliers) for own, other in pairs], 0)
    variance = sum(each.var() / len(each) for each in wins) / len(wins) ** 2 + losses.var() / len(losses)
    return 100 * float(np.mean([each.mean() for each in wins])), 100 * math.sqrt(variance)


def fpr95_estimate(inliers: Scores, outliers: Scores) -> Estimate:
    """The share of outliers accepted when 95% of inliers are, with a bootstrap interval over both sets."""
    inliers, outliers = np.sort(inliers), np.sort(outliers)
    n, m, rank = len(inliers), len(outliers), math.ceil(0.95 * len(inliers))
    rng = np.random.default_rng(0)
    # The rank-th smallest of a resample sits at a Beta-distributed quantile, so no resample need be drawn.
    cuts = inliers[np.minimum(rng.beta(rank, n + 1 - rank, _RESAMPLES) * n, n - 1).astype(int)]
    resampled = 100 * rng.binomial(m, outliers.searchsorted(cuts, "right") / m) / m
    exact = share(int(outliers.searchsorted(inliers[rank - 1], "right")), m)  # covers a share of 0 or 1, too
    low, high = np.percentile(resampled, [2.5, 97.5]).tolist()
    return Estimate(exact.value, min(low, exact.low), max(high, exact.high))


def share(count: int, total: int) -> Estimate:
    """With Clopper and Pearson's interval."""
    low = betaincinv(count, total - count + 1, 0.025) if count else 0
    high = betaincinv(count + 1, total - count, 0.975) if count < total else 1
    return Estimate(100 * count / total, 100 * float(low), 100 * float(high))


def chance_of_so_many_gains(before: NDArray[np.bool_], after: NDArray[np.bool_]) -> float:
    """McNemar's exact test, one-sided: that outcomes would turn true so often, if they turned false as readily."""
    gained, lost = int((after & ~before).sum()), int((before & ~after).sum())
    return float(bdtrc(gained - 1, gained + lost, 0.5)) if gained else 1.0


def _share_below(reference: Scores, scores: Scores) -> Scores:
    """For each score, the share of the reference below it, ties counting half."""
    reference = np.sort(reference)
    return (reference.searchsorted(scores, "left") + reference.searchsorted(scores, "right")) / (2 * len(reference))
