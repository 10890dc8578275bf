"""The images that set a threshold, and what a bundle keeps of them."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from oodgate.bundle.manifest import Promise
from oodgate.bundle.memory import HeldOut
from oodgate.bundle.table import Answers, Array, CalibrationTable, DetectorScores
from oodgate.datasets.agreement import Classes
from oodgate.datasets.files import spread
from oodgate.errors import ModelError
from oodgate.extraction.duplicates import first_of_each
from oodgate.extraction.features import Extracted
from oodgate.fitting.known_images import KnownImages
from oodgate.model.heatmap import HeatScale
from oodgate.progress import say
from oodgate_detectors.calibration import CONFIDENCE, REPEATS_A_FIT_IMAGE, threshold_rank
from oodgate_detectors.detector import Detector
from oodgate_detectors.features import Features
from oodgate_detectors.view import View

_MOST_REMEMBERED = 10_000


@dataclass(frozen=True)
class CalibrationSet:
    extracted: Extracted
    rows: Tensor  # which of the extracted images
    groups: Tensor  # for each of those rows, a number that near-duplicates share, or REPEATS_A_FIT_IMAGE

    @classmethod
    def apart_from(cls, known: KnownImages, candidates: Extracted, false_alarm_rate: float) -> CalibrationSet:
        """Raises if too few for the rate are distinct and new."""
        chosen = cls(candidates, torch.arange(len(candidates)), known.groups_of_new(candidates.sketches))
        distinct, old = len(chosen.distinct_rows), int((chosen.groups == REPEATS_A_FIT_IMAGE).sum())
        if distinct < len(candidates):
            say(
                f"The {len(candidates)} calibration images count as {distinct}: {old} duplicate or nearly duplicate "
                f"a fit or taught image, and {len(candidates) - distinct - old} each other."
            )
        if 2 * distinct < len(candidates):
            say("If they are distinct images that just look alike, raise --duplicate-similarity.")
        threshold_rank(distinct, false_alarm_rate)
        return chosen

    @property
    def distinct_rows(self) -> Tensor:
        """Returns one row of each group of new images."""
        firsts = first_of_each(self.groups)
        return self.rows[firsts[self.groups[firsts] != REPEATS_A_FIT_IMAGE]]

    @property
    def distinct_paths(self) -> list[Path]:
        return [self.extracted.paths[row] for row in self.distinct_rows.tolist()]

    def held_out(self, view: View) -> HeldOut:
        """Returns what teaching needs of the images, or of an even choice of them if they are very many."""
        chosen = torch.tensor(spread(list(range(len(self.rows))), _MOST_REMEMBERED))
        vectors = [view.vectors(features).half() for features in self.extracted.chunks(self.rows[chosen])]
        return HeldOut(chosen, torch.cat(vectors), self.extracted.sketches[self.rows[chosen]])

    def table(
        self,
        detectors: dict[str, Detector],
        pictures: Features,
        labels: Classes,
        probes: dict[str, dict[str, Array]],
        heat: HeatScale | None,
    ) -> CalibrationTable:
        """Scores the images with each detector. `labels` has one for each extracted image."""
        best, scores = [], defaultdict(list)
        parts: dict[str, dict[str, list[Tensor]]] = {name: defaultdict(list) for name in detectors}
        for features in self.extracted.chunks(self.rows):
            best.append(features.log_p.amax(1).exp())
            for name, detector in detectors.items():
                scores[name].append(detector.score(features))
                for part, values in detector.parts(features).items():
                    parts[name][part].append(values)
        columns = {
            name: DetectorScores(
                torch.cat(scores[name]).numpy(),
                {part: torch.cat(values).numpy() for part, values in parts[name].items()},
                probes.get(name, {}),
                detector.score(pictures).numpy(),
            )
            for name, detector in detectors.items()
        }
        rows = self.rows.numpy()
        answers = Answers(self.extracted.predicted[rows], torch.cat(best).numpy(), labels[rows])
        return CalibrationTable(columns, self.groups.numpy(), answers, torch.stack(heat).numpy() if heat else None)


def promise_for(table: CalibrationTable, detector: str, false_alarm_rate: float) -> Promise:
    if not np.isfinite(table.detectors[detector].scores).all():
        raise ModelError(f"{detector} gives scores that are not finite with this model. Choose another detector.")
    threshold = table.calibration(detector).threshold(false_alarm_rate)
    return Promise(false_alarm_rate, CONFIDENCE, threshold.value, threshold.k, threshold.n)
