"""A bundle, its traffic and the answers so far, and what they teach together."""

import contextlib
import itertools
import os
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import torch
from torch import Tensor

from oodgate.bundle.manifest import AUTO
from oodgate.bundle.memory import Lesson, Memory, examples_of, refuse_unteachable
from oodgate.bundle.reader import Bundle
from oodgate.datasets.answers_file import Answer, AnswersFile
from oodgate.datasets.files import short_hash
from oodgate.datasets.labelling import class_finder, fold
from oodgate.datasets.traffic import traffic_in
from oodgate.engine.stored_detectors import load_detector
from oodgate.errors import OodgateError
from oodgate.extraction.duplicates import NO_MATCH, matches_among
from oodgate.fitting.known_images import KnownImages
from oodgate.model.labels import ClassNames
from oodgate.options import TrafficOptions
from oodgate.teaching.sightings import SightingsCache
from oodgate_detectors.learning import UNKNOWN, Learnt, learn
from oodgate_detectors.methods.auto import Auto

MOST_LESSONS = 1500  # each costs every request a little


@dataclass(frozen=True)
class Syllabus:
    lessons: list[Lesson]  # the oldest first
    paths: dict[int, Path]  # by id, for the lessons that the answers file has
    repeats: list[Path]  # answered, but they repeat a calibration image
    missing: list[Path]  # answered, but never read
    over_the_limit: int


class Course:
    def __init__(self, bundle: Bundle, options: TrafficOptions) -> None:
        refuse_unteachable(bundle)
        self.bundle, self.known = bundle, KnownImages.of(bundle)
        self.memory = cast(Memory, self.known.memory)
        auto = load_detector(bundle, AUTO)
        assert isinstance(auto, Auto)
        self.auto, self._class_of = auto, class_reader(ClassNames.of(bundle.manifest))
        self._taught_from = {lesson.place: lesson for lesson in self.memory.lessons}

        images, answers = Path(options.images), Path(options.answers)
        with contextlib.closing(SightingsCache(bundle, self.memory, AUTO, options)) as cache:
            self.answers = AnswersFile(answers, images, lambda path: cache.remembers(path) or self._was_taught(path))
            answered = self.answers.read()
            for path, answer in answered.items():  # before the long work
                self._class_of(path, answer, 0)
            traffic = dict.fromkeys(traffic_in(images, answers))
            self.seen = cache.sightings(list(traffic | answered))
        self.rows = {path: row for row, path in enumerate(self.seen.paths)}
        self.is_traffic = torch.tensor([path in traffic for path in self.seen.paths])
        held_out = self.memory.held_out.sketches
        self.repeats_calibration = matches_among(self.seen.sketches, held_out, self.known.similarity) != NO_MATCH

    def syllabus(self) -> Syllabus:
        """Returns the bundle's own lessons, with the file's answers added or in their place."""
        lessons = {lesson.id: lesson for lesson in self.memory.lessons}
        paths, repeats, missing = {}, [], []
        spellings: dict[str, str] = {}
        for path, answer in self.answers.read().items():
            row = self.rows.get(path)
            lesson = self._taught_from.get(_place(path)) if row is None else self._lesson_at(row)
            if lesson is None:
                missing.append(path)
            elif row is not None and self.repeats_calibration[row] and lesson.id not in lessons:
                repeats.append(path)
            else:
                kind, class_index = (
                    "" if answer.belongs else answer.label,
                    self._class_of(path, answer, lesson.predicted),
                )
                lessons.pop(lesson.id, None)
                lessons[lesson.id], paths[lesson.id] = lesson._replace(class_index=class_index, kind=kind), path
        kept = _within_the_limit(
            [one._replace(kind=spellings.setdefault(fold(one.kind), one.kind)) for one in lessons.values()]
        )
        return Syllabus(kept, paths, repeats, missing, len(lessons) - len(kept))

    def learn(self, lessons: list[Lesson], *, final: bool = False) -> Learnt:
        memory, kinds = self.memory, [lesson.kind for lesson in lessons]
        return learn(self.auto, memory.view, memory.fit_images, examples_of(lessons, memory), kinds, final=final)

    def _was_taught(self, path: Path) -> bool:
        return _place(path) in self._taught_from

    def _lesson_at(self, row: int) -> Lesson:
        seen, predicted = self.seen, int(self.seen.predicted[row])
        place, score = _place(seen.paths[row]), float(seen.scores[row])
        return Lesson(seen.ids[row], place, predicted, predicted, "", score, 0, seen.vectors[row], seen.sketches[row])


def class_reader(classes: ClassNames) -> Callable[[Path, Answer, int], int]:
    """Returns a function from an answer and the predicted class to the class that it teaches."""
    class_named = class_finder(classes)

    def class_of(path: Path, answer: Answer, predicted: int) -> int:
        if not answer.belongs:
            return UNKNOWN
        number = class_named(answer.label) if answer.label else predicted
        if number is None:
            raise OodgateError(
                f"{path.name!r} is said to belong, but no class is named {answer.label!r}. Correct the label, leave it "
                f"empty, or answer no. The first classes are {', '.join(map(repr, classes.labels[:10]))}."
            )
        return number if number >= 0 else predicted  # two classes have that name

    return class_of


def auto_scores_of(lessons: list[Lesson]) -> Tensor:
    return torch.tensor([lesson.auto_score for lesson in lessons])


def _place(path: Path) -> int:
    return short_hash(os.fsencode(path))


def _within_the_limit(lessons: list[Lesson]) -> list[Lesson]:
    """Takes the newest of each unknown kind in turn, and one known image for each of those, so rare kinds stay."""
    by_kind = defaultdict(list)
    for lesson in reversed(lessons):
        if lesson.class_index == UNKNOWN:
            by_kind[lesson.kind].append(lesson)
    known = [lesson for lesson in reversed(lessons) if lesson.class_index != UNKNOWN]
    kept = {lesson.id for lesson in _in_turn([_in_turn(list(by_kind.values())), known])[:MOST_LESSONS]}
    return [lesson for lesson in lessons if lesson.id in kept]


def _in_turn(lists: list[list[Lesson]]) -> list[Lesson]:
    return [lesson for turn in itertools.zip_longest(*lists) for lesson in turn if lesson]
