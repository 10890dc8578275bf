"""The images that set a threshold, and what a bundle keeps of them."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from oodgate.engine.backends import Backend
from oodgate.engine.selection import picture_features
from oodgate.offline.agreement import Classes
from oodgate.offline.duplicates import Fingerprints, first_of_each
from oodgate.offline.extraction import Extracted
from oodgate.offline.progress import say
from oodgate_detectors.calibration import REPEATS_A_FIT_IMAGE, threshold_rank
from oodgate_detectors.detector import Detector
from oodgate_detectors.features import Features


@dataclass(frozen=True)
class CalibrationSet:
    extracted: Extracted
    rows: Tensor  # which of the extracted images
    groups: Tensor  # for each of those rows, a number that near-duplicates share, or REPEATS_A_FIT_IMAGE

    @classmethod
    def apart_from(cls, fit_images: Fingerprints, candidates: Extracted, false_alarm_rate: float) -> "CalibrationSet":
        """Raises if too few for the rate are distinct and new."""
        chosen = cls(candidates, torch.arange(len(candidates)), fit_images.groups_of_new(candidates.sketches))
        distinct, old = len(chosen.distinct_rows), int((chosen.groups == REPEATS_A_FIT_IMAGE).sum())
        if distinct < len(candidates):
            say(
                f"The {len(candidates)} calibration images count as {distinct}: {old} duplicate or nearly duplicate "
                f"a fit image, and {len(candidates) - distinct - old} each other."
            )
        if 2 * distinct < len(candidates):
            say("If they are distinct images that just look alike, raise --duplicate-similarity.")
        threshold_rank(distinct, false_alarm_rate)
        return chosen

    @property
    def distinct_rows(self) -> Tensor:
        """One row of each group of new images."""
        firsts = first_of_each(self.groups)
        return self.rows[firsts[self.groups[firsts] != REPEATS_A_FIT_IMAGE]]

    @property
    def distinct_paths(self) -> list[Path]:
        return [self.extracted.paths[row] for row in self.distinct_rows.tolist()]

    def table(self, detectors: dict[str, Detector], backend: Backend, labels: Classes) -> dict[str, Tensor]:
        """The arrays for the bundle's calibration file. `labels` has one for each image that `backend` extracted."""
        columns = defaultdict(list)
        for features in self.extracted.chunks(self.rows):
            best = features.log_p.max(1)
            columns["images/predicted"].append(best.indices)
            columns["images/confidence"].append(best.values.exp())
            for name, detector in detectors.items():
                columns[f"{name}/scores"].append(detector.score(features))
                for part, values in detector.parts(features).items():
                    columns[f"{name}/parts/{part}"].append(values)
        table = {name: torch.cat(values) for name, values in columns.items()}
        table["images/label"] = torch.tensor(labels)[self.rows]
        table["images/group"] = self.groups

        encoded = picture_features(backend)
        pictures = Features(encoded.pooled, encoded.stage, backend.classifier.backbone.head, encoded.reference)
        return table | {f"{name}/pictures": detector.score(pictures) for name, detector in detectors.items()}
