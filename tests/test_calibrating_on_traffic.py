"""A threshold from traffic that holds unknown images."""

import pytest

from helpers import FORMATS, folder_of, tiny_photo
from oodgate import Gate, OodgateError, calibrate, teach
from oodgate.bundle.reader import Bundle
from oodgate.predictions.judge import Judge
from teaching import hazy, review, saved, traffic


def rejected(bundle, make):
    with Gate.load(bundle) as gate:
        return sum(reply.decision == "reject" for reply in gate.predict_many(map(make, range(5000, 5400)))) / 400


@pytest.fixture(scope="module")
def month(tmp_path_factory):
    return traffic(tmp_path_factory.mktemp("month"), 10_000, 900, 100)


def test_a_few_answers_set_it_and_both_promises_stay(week, month, tmp_path):
    given = {"images": month, "answers": tmp_path / "answers.csv"}
    review(week.taught.path, *given.values(), "--for", "calibration", screens=3)
    with pytest.raises(OodgateError, match="have no answer"):
        calibrate(week.taught, **given, out=tmp_path / "next")
    review(week.taught.path, *given.values(), "--for", "calibration")
    assert len(given["answers"].read_text().splitlines()) < 250

    new = calibrate(week.taught, **given, out=tmp_path / "next")
    assert 600 < Bundle.open(new).manifest.promise.n <= 900
    assert rejected(new, tiny_photo) <= 0.05
    assert rejected(new, hazy) > 0.4
    assert (new.error_rate, Bundle.open(new).table.for_errors.sum()) == (0.3, 200)

    again = teach(new, images=week.images, answers=week.answers, out=tmp_path / "again")
    assert again.threshold == pytest.approx(new.threshold, abs=3e-3)


def test_taught_images_count_as_if_they_had_not_been(week, tmp_path):
    answers = tmp_path / "answers.csv"
    answers.write_text(week.answers.read_text())
    review(week.taught.path, week.images, answers, "--for", "calibration")
    new = calibrate(week.taught, images=week.images, answers=answers, out=tmp_path / "next")
    assert Bundle.open(new).manifest.samples.calibration <= 400 - 80
    assert rejected(new, tiny_photo) <= 0.05


def test_changed_images_end_the_promise_on_errors(teachable, tmp_path):
    images = saved(tmp_path / "fog", {f"{seed}.jpg": hazy(seed) for seed in range(3000, 3200)})
    given = {"images": images, "answers": tmp_path / "answers.csv", "out": tmp_path / "next"}
    review(teachable, images, given["answers"], "--for", "calibration")
    with pytest.raises(OodgateError, match="--error-rate none"):
        calibrate(teachable, **given)
    new = calibrate(teachable, **given, error_rate="none")
    assert rejected(new, hazy) <= 0.05
    assert not Bundle.open(new).can_bound_errors


@pytest.mark.parametrize("name", ["1", "2"])
def test_old_formats_need_no_new_fit(week, tmp_path, name):
    old, answers = FORMATS / name / "bundle", tmp_path / "answers.csv"
    review(old, week.images, answers, "--for", "calibration")
    assert rejected(calibrate(old, images=week.images, answers=answers, out=tmp_path / "next"), tiny_photo) <= 0.05


def test_traffic_that_leans_low_is_not_taken_for_clean_though_little_of_it_is_rejected(teachable, tmp_path):
    with Gate.load(teachable) as gate:
        pool = list(map(tiny_photo, range(3000, 3600)))
        leaning = [
            image for image, reply in zip(pool, gate.predict_many(pool), strict=True) if 0.05 < reply.p_value < 0.3
        ]
    images = folder_of(tmp_path / "week", [*map(tiny_photo, range(4000, 4200)), *leaning])
    given = {"images": images, "error_rate": "none", "out": tmp_path / "next"}
    with pytest.raises(OodgateError, match="stranger than chance explains"):
        calibrate(teachable, **given)
    trusted = Bundle.open(calibrate(teachable, **given, trust_images=True))
    assert not trusted.table.calibration("auto").exceeds(Judge(Bundle.open(teachable)).threshold)
