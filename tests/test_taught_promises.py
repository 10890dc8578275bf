"""Simulations of the promises after teaching, and after calibrating on traffic. `-s` prints the figures."""

import numpy as np
import pytest
import torch
from scipy.special import bdtrc, ndtr

from oodgate_detectors.calibration import REPEATS_A_FIT_IMAGE, Calibration
from oodgate_detectors.error_bound import LabelledAnswers
from oodgate_detectors.features import Features
from oodgate_detectors.learning import UNKNOWN, Examples, learn, most_useful
from oodgate_detectors.methods.auto import Auto
from oodgate_detectors.vetting import Vetting
from oodgate_detectors.view import View
from synthetic import World, as_served

RATE = 0.05


def assert_seldom(broken, what):
    print(f"{what}: broken in {np.mean(broken):.1%} of {len(broken)} trials")
    assert bdtrc(sum(broken) - 1, len(broken), 0.05) > 0.05


def vetted(scores, is_known, groups=None, answered=None):
    """Asks until there are no more questions, and returns the calibration and the number asked."""
    groups = np.arange(len(scores)) if groups is None else groups
    answered = np.zeros(len(scores), bool) if answered is None else answered.copy()
    while len(
        rows := (vetting := Vetting(scores, groups, answered & is_known, answered & ~is_known, RATE)).questions()
    ):
        answered[rows] = True
    return vetting.calibration(), answered.sum()


class School:
    """A pool of images, of which each trial draws its own. An unknown image lies between two classes."""

    def __init__(self):
        world = World()
        fit_images, known, mixed = world.inliers(120), world.inliers(12_000), world.inliers(2000)
        between = ((part + part.roll(1, 0) / 4) / 1.25 for part in (mixed.pooled, mixed.stage))
        x = Features(*map(torch.cat, zip((known.pooled, known.stage), between, strict=True)), world.head)
        fit_images = Features(fit_images.pooled, fit_images.stage, world.head)
        data = world.fit_set(fit_images)
        self.auto, self.view = as_served(data.fitted(Auto)), View.of(fit_images)
        self.fit_images = Examples(self.view.vectors(fit_images), data.labels)
        self.vectors, self.auto_scores = self.view.vectors(x), self.auto.score(x)
        self.is_known = np.arange(len(x)) < len(known)
        self.classes = x.logits.argmax(1).masked_fill(torch.tensor(~self.is_known), UNKNOWN)

    def taught(self, traffic, screens=3):
        """Returns the rows that were asked about, and the scores of the whole pool, in which theirs are left out."""
        asked = traffic[:0]
        for screen in range(screens + 1):
            answers = Examples(self.vectors[asked], self.classes[asked])
            learnt = learn(self.auto, self.view, self.fit_images, answers, [""] * len(asked), final=screen == screens)
            rest = np.setdiff1d(traffic, asked)
            if screen < screens and len(rest):
                values, _ = learnt.detector.values(self.vectors[rest])
                order = most_useful(values.score(self.auto, self.auto_scores[rest]), values, 20)
                asked = np.r_[asked, rest[order[:20].numpy()]]
        scores = learnt.detector.score_vectors(self.vectors, self.auto_scores)
        scores[asked] = learnt.left_out.score(self.auto, self.auto_scores[asked])
        return asked, scores.numpy()


@pytest.fixture(scope="module")
def school():
    return School()


@pytest.mark.parametrize("source", ["sample", "rejections"])
def test_both_promises_hold_after_teaching(school, source):
    rng, alarms, errors = np.random.default_rng(0), [], []
    # The chance of a wrong class grows with the doubt, and with the strangeness that teaching changes.
    doubts = rng.random(len(school.is_known))
    chances = (0.25 * doubts + 0.05 * school.auto_scores.numpy()).clip(0, 1)
    for _ in range(150):
        rows = rng.permutation(len(school.is_known))
        known = rows[school.is_known[rows]]
        calibration, later = known[:300], known[-8000:]
        traffic = np.setdiff1d(rows[:1500], calibration)
        if source == "rejections":  # which depend on the calibration images, through the old threshold
            old = Calibration(school.auto_scores[calibration]).threshold(RATE)
            traffic = traffic[old.rejects(school.auto_scores[traffic].numpy())]
        _, scores = school.taught(traffic)
        threshold = Calibration(scores[calibration]).threshold(RATE)
        alarms.append(threshold.rejects(scores[later]).mean() > RATE)

        labelled, accepted = (some[~threshold.rejects(scores[some])] for some in (calibration, later))
        wrong = rng.random(len(labelled)) < chances[labelled]
        bound = LabelledAnswers(doubts[labelled], wrong, labelled).bound(0.1)
        errors.append(bool(bound and chances[accepted[doubts[accepted] < bound.cut]].mean() > 0.1))
    assert_seldom(alarms, f"False alarms, taught on {source}")
    assert_seldom(errors, f"Errors, taught on {source}")


def test_the_traffic_that_taught_can_set_the_threshold_but_not_by_leaving_the_taught_out(school):
    rng, broken = np.random.default_rng(0), {"as if untaught": [], "left out": []}
    for _ in range(100):
        traffic, later = np.split(rng.permutation(len(school.is_known)), [500])
        asked, scores = school.taught(traffic, screens=5)
        is_taught, is_known = np.isin(traffic, asked), school.is_known[traffic]
        groups = np.where(is_taught, REPEATS_A_FIT_IMAGE, traffic)
        calibrations = (
            vetted(scores[traffic], is_known, groups, is_taught)[0],
            vetted(scores[traffic[~is_taught]], is_known[~is_taught])[0],
        )
        for own, calibration in zip(broken.values(), calibrations, strict=True):
            own.append(calibration.threshold(RATE).rejects(scores[later[school.is_known[later]]]).mean() > RATE)
    assert_seldom(broken["as if untaught"], "Calibrated on the traffic that taught")
    print(f"With the taught images only left out: {np.mean(broken['left out']):.0%}")
    assert np.mean(broken["left out"]) > 0.5


@pytest.mark.parametrize("unknown_share", [0, 0.1, 0.3])
def test_a_threshold_from_traffic_keeps_the_promise_with_few_answers(unknown_share):
    rng, trials = np.random.default_rng(0), []
    for _ in range(150):
        is_known = rng.random(2000) >= unknown_share
        scores = rng.normal(size=2000) + 1.5 * ~is_known
        calibration, asked = vetted(scores, is_known)
        thresholds = [
            own.threshold(RATE).value for own in (calibration, Calibration(scores[is_known]), Calibration(scores))
        ]
        trials.append([ndtr(-thresholds[0]) > RATE, asked, *(100 * ndtr(1.5 - np.array(thresholds)))])
    broken, *columns = np.array(trials).T
    asked, caught, with_every_answer, with_none = np.mean(columns, 1)
    print(f"{asked:.0f} answers catch {caught:.1f}%, all {with_every_answer:.1f}% and none {with_none:.1f}%")
    assert_seldom(broken, f"{unknown_share:.0%} unknown")
    assert asked < 350
    assert caught > with_every_answer - 7
