"""Choosing the questions that a threshold from traffic depends on."""

import contextlib
from collections.abc import Collection
from pathlib import Path

import numpy as np

from oodgate.bundle.manifest import AUTO, TAUGHT
from oodgate.bundle.reader import Bundle
from oodgate.datasets.answers_file import AnswersFile
from oodgate.datasets.traffic import sample_to_calibrate, traffic_in
from oodgate.engine.stored_detectors import load_detector
from oodgate.fitting.calibrate import calibrate
from oodgate.fitting.known_images import KnownImages
from oodgate.fitting.on_traffic import vetting_of
from oodgate.options import ReviewOptions
from oodgate.reports.description import SavedBundle
from oodgate.reviewing.interview import SCREEN, Interview, Questions
from oodgate.teaching.sightings import SightingsCache
from oodgate_detectors.methods.taught import Taught


class ForCalibration(Interview):
    action = "Calibrate"

    def __init__(self, bundle: Bundle, options: ReviewOptions) -> None:
        manifest, known = bundle.manifest, KnownImages.of(bundle)
        images, answers = Path(options.images), Path(options.answers)
        self.bundle, self.options, self.answers = bundle, options, AnswersFile(answers, images)
        self.usual_looks = known.memory.usual_looks if known.memory else None
        self.answers.read()  # so that a wrong file is refused before the long work
        self._rate = manifest.promise.false_alarm_rate
        sample = sample_to_calibrate(traffic_in(images, answers), self._rate)
        cached = AUTO if manifest.detector == TAUGHT else manifest.detector  # which teaching has worked out already
        with contextlib.closing(SightingsCache(bundle, known.memory, cached, options)) as cache:
            self.seen = seen = cache.sightings(sample)
        scores = seen.scores
        if isinstance(taught := load_detector(bundle, manifest.detector), Taught):
            scores = known.as_if_untaught(taught.score_vectors(seen.vectors, scores), seen.sketches)
        self._scores, self._groups = scores.numpy(), known.groups_of_new(seen.sketches).numpy()

    def questions(self, count: int, skipped: Collection[int] = ()) -> Questions:
        paths = self.seen.paths
        vetting = vetting_of(paths, self._scores, self._groups, self.answers.read(), self._rate)

        def askable(rows: list[int]) -> list[int]:
            return [row for row in rows if row not in skipped and paths[row].exists()]

        needed = askable(vetting.questions().tolist())
        if not needed:
            return Questions([], "Every image that bears on the threshold has been shown.", enough=True)
        # Each no would bring in one more from the top, so a screen is filled with those.
        ranking = np.argsort(-self._scores)
        spare = askable(ranking[~(vetting.belongs | vetting.does_not)[ranking]][: len(skipped) + SCREEN].tolist())
        rows = list(dict.fromkeys(needed + spare))[: min(count, max(len(needed), SCREEN))]
        return Questions(rows, f"At least {len(needed)} more to answer.", enough=False)

    def finish(self, out: Path) -> SavedBundle:
        own = self.options
        return calibrate(own.bundle, images=own.images, answers=own.answers, out=out, force=True, device=own.device)
