"""What teaching changed, and how much of the unknown traffic the new bundle is likely to catch."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from oodgate.bundle.manifest import AUTO, TAUGHT
from oodgate.bundle.memory import Lesson
from oodgate.bundle.reader import Bundle
from oodgate.bundle.table import Array
from oodgate.datasets.traffic import was_kept_for_its_score
from oodgate.engine.stored_detectors import load_detector
from oodgate.predictions.judge import Judge
from oodgate.teaching.course import MOST_LESSONS, Course, Syllabus
from oodgate_detectors.calibration import REPEATS_A_FIT_IMAGE
from oodgate_detectors.catch import chances_of_being_unknown, share_caught
from oodgate_detectors.learning import UNKNOWN, Learnt
from oodgate_detectors.methods.taught import Taught
from oodgate_detectors.quality import Estimate

_LEAST_UNKNOWNS, _MOST_NAMED = 5, 20


class Catch(NamedTuple):
    """The estimated share of the traffic's unknown images that each bundle rejects at its threshold, in percent."""

    before: Estimate
    after: Estimate


@dataclass(frozen=True)
class Changes:
    caught: Catch | None  # None where the traffic is no fair sample, or too few unknown images were found in it
    contradicted: list[Path]  # their answers were not taught, since the rest say otherwise
    _lines: dict[str, str]

    def description(self) -> dict[str, str]:
        return {title: text for title, text in self._lines.items() if text}


def rejected_before(course: Course) -> Array:
    """Returns what the old bundle makes of each image. One that serves another detector is judged by `auto`."""
    bundle, seen = course.bundle, course.seen
    name, scores = TAUGHT if bundle.manifest.detector == TAUGHT else AUTO, seen.scores
    if isinstance(taught := load_detector(bundle, name), Taught):
        scores = _left_out_where_taught(course, taught, course.memory.lessons)
    return bundle.table.calibration(name).threshold(bundle.manifest.promise.false_alarm_rate).rejects(scores.numpy())


def changes_from(course: Course, syllabus: Syllabus, learnt: Learnt, before: Array, new: Bundle) -> Changes:
    lessons, seen, judge = syllabus.lessons, course.seen, Judge(new)
    scores = _left_out_where_taught(course, learnt.detector, lessons)
    after = judge.threshold.rejects(scores.numpy())
    fair = course.is_traffic.numpy() & ~np.array(list(map(was_kept_for_its_score, seen.paths)))

    wrong = {lesson.id for lesson, is_wrong in zip(lessons, learnt.contradicted.tolist(), strict=True) if is_wrong}
    unknown = {lesson.id for lesson in lessons if lesson.class_index == UNKNOWN}
    does_not = np.isin(seen.ids, list(unknown))
    belongs = np.isin(seen.ids, [lesson.id for lesson in lessons]) & ~does_not
    caught = None
    if (does_not & fair).sum() >= _LEAST_UNKNOWNS:
        table = new.table  # whose labelled rows, if it has any, are surely all known
        rows = table.for_errors if table.for_errors.any() else table.groups != REPEATS_A_FIT_IMAGE
        calibration = np.c_[table.detectors[TAUGHT].scores, table.detectors[AUTO].scores][rows]
        traffic = np.c_[scores, seen.scores].astype(float)
        chances = chances_of_being_unknown(traffic[fair], calibration.astype(float), belongs[fair], does_not[fair])
        caught = Catch(share_caught(chances, before[fair]), share_caught(chances, after[fair]))

    contradicted = [path for number, path in syllabus.paths.items() if number in wrong]
    new_count = len({lesson.id for lesson in lessons} - {lesson.id for lesson in course.memory.lessons})
    counted = fair if fair.any() else course.is_traffic.numpy()
    lines = {
        "Caught": _catch(caught, is_fair=fair.any(), unknowns=int(does_not.sum()), rejected=after[does_not].sum()),
        "False alarms": f"about {100 * judge.threshold.true_rate_quantile(0.5):.1f}%, and at most "
        f"{100 * judge.threshold.false_alarm_rate:g}% as promised",
        "Rejected": f"{after[counted].mean():.1%} of these {counted.sum()} images, "
        f"against {before[counted].mean():.1%} before",
        "Taught": f"{len(lessons)} answers, {new_count} of them new. {len(unknown)} say that an image does not belong",
        "Kinds": ", ".join(map(repr, new.manifest.kinds[:_MOST_NAMED])),
        "Contradicted": _listed(contradicted, "not taught, since the other answers say otherwise. Look again at"),
        "Repeats": _listed(syllabus.repeats, "not taught, since they repeat a calibration image"),
        "Not found": _listed(syllabus.missing, "not taught, since they name no readable image"),
        "Forgotten": f"{syllabus.over_the_limit} old answers, since a bundle keeps {MOST_LESSONS:,}"
        if syllabus.over_the_limit
        else "",
    }
    return Changes(caught, contradicted, lines)


def _left_out_where_taught(course: Course, taught: Taught, lessons: list[Lesson]) -> torch.Tensor:
    left_out = {lesson.id: lesson.left_out_score for lesson in lessons}
    scores = taught.score_vectors(course.seen.vectors, course.seen.scores).tolist()
    return torch.tensor([left_out.get(number, score) for number, score in zip(course.seen.ids, scores, strict=True)])


def _catch(caught: Catch | None, *, is_fair: bool, unknowns: int, rejected: int) -> str:
    if caught:
        before, after = caught
        return (
            f"about {after.value:.0f}% ({after.low:.0f} to {after.high:.0f}) of the unknown images in this traffic, "
            f"against {before.value:.0f}% before. No image is scored with its own answer"
        )
    reason = "too few unknown images were found" if is_fair else "rejected images say nothing of those that were missed"
    own = f". Of the {unknowns} found, {rejected} are rejected even without their own answer" if unknowns else ""
    return f"not known, since {reason}{own}"


def _listed(paths: list[Path], what: str) -> str:
    names = [repr(str(path)) for path in paths[:_MOST_NAMED]]
    more = [f"and {len(paths) - _MOST_NAMED} more"] if len(paths) > _MOST_NAMED else []
    return "\n  ".join([f"{len(paths)} {what}:", *names, *more]) if paths else ""
