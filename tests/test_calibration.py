import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom
from sklearn.metrics import roc_auc_score

from oodgate_detectors import DetectorError
from oodgate_detectors.calibration import Calibration, threshold_rank
from oodgate_detectors.quality import auroc, auroc_estimate, fpr95_estimate, share


@pytest.mark.parametrize(("rate", "needed"), [(0.05, 59), (0.01, 299), (0.001, 2995)])
def test_too_few_images_says_how_many_are_needed(rate, needed):
    assert threshold_rank(needed, rate) == 1
    with pytest.raises(DetectorError, match=f"at least {needed} "):
        threshold_rank(needed - 1, rate)


@given(st.integers(300, 50_000), st.floats(0.01, 0.9))
def test_the_rank_is_the_largest_that_keeps_the_promise(count, rate):
    k = threshold_rank(count, rate)
    assert binom.cdf(k - 1, count, rate) <= 0.05 < binom.cdf(k, count, rate)


def test_the_promise_holds_for_95_in_100_calibration_sets():
    rng = np.random.default_rng(0)
    true_rates = np.array([1 - Calibration(rng.random(700)).threshold(0.05).value for _ in range(2000)])
    assert 0.02 < (true_rates > 0.05).mean() < 0.06


def traffic(rng, count, kind):
    """Scores, and the number of each image's scene."""
    scenes = np.arange(count)
    if kind == "bursts":
        scenes = scenes.repeat(rng.integers(1, 12, count))
    elif kind != "independent":
        scenes[rng.random(count) < 0.15] = count
    scores = np.r_[rng.normal(size=count), 2.5 if kind == "a strange scene" else -2][scenes]
    return scores + 0.05 * rng.normal(size=len(scenes)), scenes


@pytest.mark.parametrize(
    ("calibrated_on", "served", "what_breaks"),
    [
        ("bursts", "bursts", "counting every image"),
        ("bursts", "independent", "counting every image"),
        ("a strange scene", "a strange scene", "counting each group once"),
        ("an ordinary scene", "independent", "counting every image"),
    ],
)
def test_the_promise_holds_however_images_repeat(calibrated_on, served, what_breaks):
    rng = np.random.default_rng(0)
    future, broken = np.sort(traffic(rng, 100_000, served)[0]), []
    for _ in range(600):
        scores, scenes = traffic(rng, 300, calibrated_on)
        once = scores[np.unique(scenes, return_index=True)[1]]
        ways = Calibration(scores, scenes), Calibration(scores if what_breaks == "counting every image" else once)
        broken.append([1 - future.searchsorted(way.threshold(0.05).value) / len(future) > 0.05 for way in ways])
    ours, alone = np.mean(broken, 0)
    print(f"broken in {ours:.1%} of calibrations, and {alone:.1%} by {what_breaks}")
    assert ours <= 0.05 < alone


@given(st.lists(st.floats(-5, 5, width=16), min_size=59, max_size=200), st.floats(-6, 6, width=16))
def test_a_reject_is_exactly_a_small_p_value_even_with_ties(scores, new):
    calibration = Calibration(np.float32(scores))
    threshold = calibration.threshold(0.05)
    for score in new, *scores:
        assert calibration.p_value(score) == (1 + sum(other >= score for other in scores)) / (len(scores) + 1)
        assert (score >= threshold.value) == (calibration.p_value(score) <= threshold.k / (threshold.n + 1))


@given(st.lists(st.integers(0, 9), min_size=1), st.lists(st.integers(0, 9), min_size=1))
def test_auroc_matches_scikit_learn(inliers, outliers):
    expected = 100 * roc_auc_score([0] * len(inliers) + [1] * len(outliers), inliers + outliers)
    assert auroc(np.array(inliers), np.array(outliers)) == pytest.approx(expected)


def test_intervals_cover_the_truth():
    rng, covered = np.random.default_rng(0), []
    for _ in range(300):
        inliers, outliers = rng.normal(size=300), rng.normal(2, size=150)
        estimates = (
            auroc_estimate(inliers, outliers),
            fpr95_estimate(inliers, outliers),
            share(rng.binomial(99, 0.1), 99),
        )
        covered.append([e.low <= truth <= e.high for e, truth in zip(estimates, (92.135, 36.12, 10), strict=True)])
    assert all(0.9 < rate < 0.995 for rate in np.mean(covered, 0))
