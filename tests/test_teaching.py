"""From traffic and answers to a taught bundle."""

import csv
import shutil

import numpy as np
import pytest

from helpers import FORMATS, folder_of, oodgate, tiny_photo
from helpers import in_process_oodgate as command
from oodgate import Gate, OodgateError, calibrate, teach
from oodgate.bundle.memory import Memory
from oodgate.bundle.reader import Bundle
from oodgate.teaching import course
from teaching import answer, by_tint, hazy, next_questions, saved, traffic

LATER = range(5000, 5200)


def replies(bundle, make):
    with Gate.load(bundle) as gate:
        return list(gate.predict_many(map(make, LATER)))


def rejected(some):
    return np.mean([reply.decision == "reject" for reply in some])


def lessons_in(bundle):
    return Memory.of(Bundle.open(bundle)).lessons


def size_of(bundle):
    return sum(path.stat().st_size for path in bundle.path.rglob("*"))


def test_teaching_catches_more_keeps_the_promises_and_names_what_it_can(teachable, week):
    before, after, known = replies(teachable, hazy), replies(week.taught, hazy), replies(week.taught, tiny_photo)
    assert rejected(after) > rejected(before) + 0.25
    assert rejected(known) <= 0.05
    assert week.taught.changes.caught.after.low < 100 * rejected(after) < week.taught.changes.caught.after.high
    assert {(reply.decision, reply.resembles) for reply in after if reply.resembles} == {("reject", "haze")}
    assert sum(reply.resembles == "haze" for reply in after) > 0.8 * rejected(after) * len(after)
    wrong = [reply.class_index != seed % 3 for seed, reply in zip(LATER, known, strict=True) if reply.confident]
    assert len(wrong) > 50
    assert np.mean(wrong) <= 0.3
    assert str(week.taught).startswith("Caught         about")


def test_the_stored_scores_are_those_that_the_images_get(teachable, week):
    rows = oodgate("score", "--csv", "--bundle", week.taught.path, teachable.parent / "held").stdout.splitlines()
    scores = [float(row["ood_score"]) for row in csv.DictReader(rows)]
    assert Bundle.open(week.taught).table.detectors["taught"].scores == pytest.approx(scores, abs=3e-3)
    assert rows[0].endswith(",resembles")


def test_a_later_month_adds_to_it_and_corrects_it_though_the_old_images_are_gone(teachable, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    answers, january = tmp_path / "answers.csv", traffic(tmp_path / "january", 1000, 10, 10)
    answer(answers, sorted(path.relative_to(tmp_path) for path in january.iterdir()))
    teach(teachable, images="january", answers=answers, out="next")
    shutil.rmtree(january)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "another machine"))

    answer(answers, traffic(tmp_path / "february", 2000, 5, 5).iterdir())
    answers.write_text(answers.read_text() + "january/hazy-1010.jpg,yes,Blue\njanuary/never.jpg,no,\n")
    printed = command(
        "teach", "--bundle", "next", "--images", "february", "--answers", answers, "--out", "next", "--force"
    )
    lessons = lessons_in("next")
    assert (len(lessons), sum(lesson.kind == "haze" for lesson in lessons), lessons[-1].class_index) == (30, 14, 2)
    assert "30 answers, 10 of them new" in printed.stdout
    assert "never.jpg" in printed.stdout


def test_its_size_stays_bounded_and_a_rare_kind_is_kept(week, tmp_path, monkeypatch):
    monkeypatch.setattr(course, "MOST_LESSONS", 80)
    bundle, sizes = week.taught, []
    for month in 2, 3, 4:
        images, answers = traffic(tmp_path / f"{month}", 1000 * month, 40, 40), tmp_path / f"{month}.csv"
        answer(answers, images.iterdir())
        if month == 2:
            answers.write_text(answers.read_text().replace("no,haze", "no,rare", 1))
        bundle = teach(bundle, images=images, answers=answers, out=tmp_path / f"bundle-{month}")
        sizes.append(size_of(bundle))
    assert max(sizes) < 1.01 * size_of(week.taught)
    assert [lesson.kind for lesson in lessons_in(bundle)].count("rare") == 1
    assert "Forgotten" in bundle.description


def test_a_repeat_of_a_calibration_image_is_neither_asked_about_nor_taught(teachable, tmp_path):
    images, answers = traffic(tmp_path / "sample", 1000, 6, 0), tmp_path / "answers.csv"
    saved(images, {"copy.jpg": tiny_photo(300), "twice.jpg": tiny_photo(1000), "notes.txt": b"no image"})
    asked = next_questions(teachable, images, answers)
    assert len(asked) == 6
    assert str(images / "copy.jpg") not in asked
    answer(answers, [*asked, images / "copy.jpg"])
    taught = teach(teachable, images=images, answers=answers, out=tmp_path / "next")
    assert len(lessons_in(taught)) == 6
    assert "copy.jpg" in taught.description["Repeats"]
    assert next_questions(teachable, images, answers) == []


def test_wrong_answers_are_named_and_cost_little(teachable, week, tmp_path):
    slips = [week.images / f"known-{seed}.jpg" for seed in range(1000, 1008)]
    answers = tmp_path / "answers.csv"
    answers.write_text(week.answers.read_text() + "".join(f"{path},no,\n" for path in slips))
    careless = teach(teachable, images=week.images, answers=answers, out=tmp_path / "next")
    assert len(set(slips) & set(careless.changes.contradicted)) >= 3
    assert rejected(replies(careless, hazy)) > rejected(replies(week.taught, hazy)) - 0.1


def test_rejections_alone_teach_but_give_no_estimate_and_set_no_threshold(teachable, tmp_path):
    images = saved(
        tmp_path / "rejected", {f"rejected-20270101T000000Z-{n:016x}.jpeg": hazy(n) for n in range(900, 990)}
    )
    given = {"images": images, "answers": tmp_path / "answers.csv"}
    given["answers"].write_text("".join(f"{path.name},no\n" for path in images.iterdir()))
    taught = teach(teachable, **given, out=tmp_path / "next")
    assert taught.changes.caught is None
    assert "say nothing of those that were missed" in str(taught)
    with pytest.raises(OodgateError, match="needs a fair sample"):
        calibrate(taught, **given, out=tmp_path / "last")


def test_a_taught_bundle_can_be_calibrated_on_new_images_and_taught_again(week, tmp_path):
    again = calibrate(week.taught, images=by_tint(tmp_path / "held", range(7000, 7150)), out=tmp_path / "again")
    last = teach(again, images=week.images, answers=week.answers, out=tmp_path / "last")
    assert last.threshold == pytest.approx(again.threshold, abs=3e-3)
    assert last.threshold != pytest.approx(week.taught.threshold, abs=3e-3)


@pytest.mark.parametrize("name", ["1", "2"])
@pytest.mark.parametrize("job", ["teach", "review"])
def test_an_old_format_says_what_to_run(week, tmp_path, name, job):
    bundle = FORMATS / name / "bundle"
    given = "--bundle", bundle, "--images", week.images, "--answers", week.answers, "--out", tmp_path / "next"
    assert f"oodgate fit --model {bundle / 'model'} " in command(job, *given, ok=False).output
    assert not (tmp_path / "next").exists()


def test_the_frozen_bundle_of_format_3_can_still_be_taught(week, tmp_path):
    old = FORMATS / "3/bundle"
    taught = teach(old, images=week.images, answers=week.answers, out=tmp_path / "next")
    assert {lesson.id for lesson in lessons_in(old)} < {lesson.id for lesson in lessons_in(taught)}
    assert rejected(replies(taught, hazy)) > 0.4


@pytest.mark.parametrize(
    ("row", "reason"),
    [("known-1000.jpg,yes,purple", "no class is named 'purple'"), ("absent.jpg,no,", "nothing to teach")],
)
def test_answers_that_cannot_be_taught_are_explained(teachable, week, tmp_path, row, reason):
    (tmp_path / "answers.csv").write_text(f"path,belongs,label\n{row}\n")
    with pytest.raises(OodgateError, match=reason):
        teach(teachable, images=week.images, answers=tmp_path / "answers.csv", out=tmp_path / "next")


def test_a_file_that_is_written_over_is_read_again(teachable, tmp_path):
    answers, vectors = tmp_path / "answers.csv", []
    answer(answers, [tmp_path / "sample/000.jpg"])
    for seed in 1000, 1001:
        images = folder_of(tmp_path / "sample", [tiny_photo(seed)])
        vectors.append(lessons_in(teach(teachable, images=images, answers=answers, out=tmp_path / f"{seed}"))[0].vector)
    assert vectors[0].float() @ vectors[1].float() < 0.9


def test_answered_images_are_exported_as_class_folders(teachable, tmp_path):
    images = saved(tmp_path / "sample", {f"{day}/a.jpg": tiny_photo(1002 + 3 * day) for day in range(5)})
    rows = "0/a.jpg,yes,RED", "1/a.jpg,yes,red", "2/a.jpg,yes,", "3/a.jpg,no,../../up", "4/a.jpg,no,"
    (tmp_path / "answers.csv").write_text("\n".join(rows))
    given = "--bundle", teachable, "--images", images, "--answers", tmp_path / "answers.csv"
    command("review", *given, "--export", tmp_path / "out")
    (guessed,) = (tmp_path / "out/guessed").glob("*/a.jpg")
    assert {str(path.relative_to(tmp_path / "out")) for path in set(tmp_path.glob("out/**/*.jpg")) - {guessed}} == {
        *("known/red/a.jpg", "known/red/a+.jpg", "unknown/_._.._up/a.jpg", "unknown/unnamed/a.jpg")
    }
    assert "is not empty" in command("review", *given, "--export", tmp_path / "out", ok=False).output
