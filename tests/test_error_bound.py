"""The promise on errors, by simulation where the truth is known."""

import re

import numpy as np
import pytest

from oodgate_detectors import DetectorError
from oodgate_detectors.error_bound import LabelledAnswers, _answers_needed, _chance_of_a_pass

DOUBTS = np.linspace(0, 1, 4001)
CHANCE_OF_BEING_WRONG = {  # at each doubt, for a promise of 5%
    "just too often, evenly": np.full_like(DOUBTS, 0.0501),
    "rising": 0.3 * DOUBTS**2,
    "rising slowly through the rate": 0.04 + 0.04 * DOUBTS,
    "falling": 0.1 - 0.098 * DOUBTS,
    "in waves": 0.0502 + 0.05 * np.sin(12 * np.pi * DOUBTS),
}


def answers(doubts, wrong, groups=None):
    return LabelledAnswers(
        np.asarray(doubts, float), np.asarray(wrong), np.arange(len(wrong)) if groups is None else groups
    )


@pytest.mark.parametrize("count", [150, 1000])
@pytest.mark.parametrize("shape", CHANCE_OF_BEING_WRONG)
def test_it_fails_at_most_one_time_in_twenty_however_errors_are_spread(shape, count):
    rng, chance, failures, runs = np.random.default_rng(0), CHANCE_OF_BEING_WRONG[shape], 0, 2000
    for _ in range(runs):
        rows = rng.integers(len(DOUBTS), size=count)
        bound = answers(DOUBTS[rows], rng.random(count) < chance[rows]).bound(0.05)
        failures += bool(bound and chance[bound.cut > DOUBTS].mean() > 0.05)
    print(f"{shape}, {count} images: {failures / runs:.1%}")
    assert failures / runs <= 0.05 + 2 * np.sqrt(0.05 * 0.95 / runs)
    if "evenly" in shape:  # the worst case, in which nothing should be left unspent
        assert failures / runs > 0.03


@pytest.mark.parametrize(("count", "rate"), [(59, 0.05), (300, 0.05), (700, 0.01), (200, 0.4)])
def test_the_chance_of_a_pass_is_that_of_a_plain_count_over_every_ranking(count, rate):
    needed, still_failing, passed = _answers_needed(count, rate), np.r_[1.0, np.zeros(count)], 0
    for answered in range(1, count + 1):
        still_failing = (1 - rate) * still_failing + rate * np.roll(still_failing, 1)
        errors_allowed = (needed <= answered).sum()
        passed += still_failing[:errors_allowed].sum()
        still_failing[:errors_allowed] = 0
    assert 0.04 < passed == pytest.approx(_chance_of_a_pass(needed, rate))
    assert passed <= 0.05


def test_one_wrong_label_among_the_surest_answers_costs_little():
    assert answers(range(300), np.arange(300) == 0).bound(0.05).coverage == 1


def test_answers_of_equal_doubt_are_confident_together_or_not_at_all():
    wrong = np.arange(300) >= 260
    assert answers(np.arange(300).clip(max=200), wrong).bound(0.05).coverage == pytest.approx(200 / 300)


def test_copies_add_no_evidence_and_a_recurring_mistake_counts_as_often_as_it_occurs():
    assert answers(range(400), np.zeros(400, bool), np.arange(400) // 10).bound(0.05) is None
    scene = np.arange(400) < 60
    assert answers(np.where(scene, 0, np.arange(400)), scene, np.where(scene, 0, np.arange(400))).bound(0.05) is None


def test_a_rate_that_cannot_be_promised_gives_one_that_can_and_the_images_that_would_do():
    wrong = np.arange(4000) % 40 == 20
    with pytest.raises(DetectorError) as caught:
        answers(range(120), wrong[:120]).require(0.05)
    lowest, more = re.search(r"support is ([\d.]+), .* About ([\d,]+) more", str(caught.value)).groups()
    enough = 120 + int(more.replace(",", ""))
    assert answers(range(120), wrong[:120]).bound(float(lowest))
    assert not answers(range(120), wrong[:120]).bound(float(lowest) - 0.01)
    assert answers(range(enough), wrong[:enough]).bound(0.05)
    assert not answers(range(enough // 2), wrong[: enough // 2]).bound(0.05)
    with pytest.raises(DetectorError, match="More images would not do"):
        answers(range(400), np.arange(400) % 4 == 0).require(0.05)
