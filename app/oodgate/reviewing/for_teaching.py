"""Choosing the questions that teach the most, and learning between one screen and the next."""

from collections.abc import Collection
from pathlib import Path

import torch
from torch import Tensor

from oodgate.bundle.memory import Lesson
from oodgate.bundle.reader import Bundle
from oodgate.extraction.duplicates import NO_MATCH, Fingerprints
from oodgate.options import ReviewOptions
from oodgate.reports.description import SavedBundle
from oodgate.reviewing.interview import SCREEN, Interview, Questions
from oodgate.teaching.course import Course
from oodgate.teaching.teach import teach
from oodgate_detectors.learning import LEARNT, UNKNOWN, Learnt, most_useful
from oodgate_detectors.methods.taught import Values
from oodgate_detectors.store import CHUNK_ROWS

_SHORTLIST, _NEIGHBOURS = 2000, 50
_RECENT, _FEW_SURPRISES = 40, 1


class ForTeaching(Interview):
    action = "Teach"

    def __init__(self, bundle: Bundle, options: ReviewOptions) -> None:
        self._course = course = Course(bundle, options)
        self.bundle, self.options, self.answers, self.seen = bundle, options, course.answers, course.seen
        self.usual_looks = course.memory.usual_looks
        self._ids = torch.tensor(self.seen.ids)
        self._prints = Fingerprints.of(
            torch.cat([self.seen.sketches, course.memory.held_out.sketches]), course.known.similarity
        )
        lessons = course.syllabus().lessons
        self._learnt_from = {lesson.id for lesson in lessons}
        self._values = course.learn(lessons).detector.values(self.seen.vectors)[0]

    def questions(self, count: int, skipped: Collection[int] = ()) -> Questions:
        course, syllabus = self._course, self._course.syllabus()
        learnt = course.learn(syllabus.lessons)
        answered = torch.isin(self._ids, torch.tensor([*syllabus.paths, *(x.id for x in syllabus.lessons)]).long())
        is_open = course.is_traffic & ~course.repeats_calibration & ~answered
        is_open[list(skipped)] = False

        # Scoring all of a large folder again would take seconds, and most of it has no chance of being asked.
        likely = self._ranked(is_open.nonzero()[:, 0], count)[: max(_SHORTLIST, count)]
        shortlist = torch.cat([likely, self._like_new_unknowns(syllabus.lessons)]).unique()
        shortlist = shortlist[is_open[shortlist]]
        for kept, fresh in zip(self._values, learnt.detector.values(self.seen.vectors[shortlist])[0], strict=True):
            kept[shortlist] = fresh
        rows = self._unlike_each_other(self._ranked(shortlist, count), answered.nonzero()[:, 0], count)
        if not rows:
            return Questions([], "There is nothing left to ask.", enough=True)
        if _has_stopped_learning(syllabus.lessons, learnt, syllabus.paths):
            return Questions(
                rows, f"The last {_RECENT} answers found next to nothing new. More will help little.", True
            )
        return Questions(rows, "", enough=False)

    def finish(self, out: Path) -> SavedBundle:
        own = self.options
        return teach(
            own.bundle, images=own.images, answers=own.answers, out=out, force=True, device=own.device, bf16=own.bf16
        )

    def _ranked(self, rows: Tensor, count: int) -> Tensor:
        values = Values(*(column[rows] for column in self._values))
        return rows[most_useful(values.score(self._course.auto, self.seen.scores[rows]), values, max(count, SCREEN))]

    def _like_new_unknowns(self, lessons: list[Lesson]) -> Tensor:
        """These may have been far down the ranking until now."""
        new = [one for one in lessons if one.class_index == UNKNOWN and one.id not in self._learnt_from]
        self._learnt_from |= {lesson.id for lesson in new}
        if not new:
            return torch.zeros(0, dtype=torch.long)
        vectors = torch.stack([lesson.vector for lesson in new]).float()
        cosines = torch.cat([part.float() @ vectors.T for part in self.seen.vectors.split(CHUNK_ROWS)])
        return cosines.topk(min(_NEIGHBOURS, len(cosines)), 0).indices.flatten()

    def _unlike_each_other(self, ranked: Tensor, answered: Tensor, count: int) -> list[int]:
        """Copies are left out, and the other frames of a burst wait until there is nothing else to ask."""
        codes, chosen, waiting = self._prints.codes, dict[int, int](), dict[int, int]()
        is_repeat = self._prints.matches(codes[ranked], codes[answered]) != NO_MATCH
        for place, row in enumerate(ranked.tolist()):
            if len(chosen) == count:
                break
            if self.seen.ids[row] in chosen or not self.seen.paths[row].exists():
                continue
            (waiting if is_repeat[place] else chosen).setdefault(self.seen.ids[row], row)
            if not is_repeat[place]:
                is_repeat |= self._prints.matches(codes[ranked], codes[row : row + 1]) != NO_MATCH
        return list((chosen | waiting).values())[:count]


def _has_stopped_learning(lessons: list[Lesson], learnt: Learnt, this_review: Collection[int]) -> bool:
    rows = zip(lessons, learnt.left_out.unknown.tolist(), strict=True)
    surprises = [one.class_index == UNKNOWN and value < LEARNT for one, value in rows if one.id in this_review]
    return len(surprises) >= _RECENT and sum(surprises[-_RECENT:]) <= _FEW_SURPRISES
