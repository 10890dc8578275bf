"""The images that set a threshold, and what a bundle keeps of them."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from oodgate.engine.backends import Backend
from oodgate.engine.selection import picture_features
from oodgate.offline.duplicates import Fingerprints, first_of_each
from oodgate.offline.extraction import Extracted
from oodgate.offline.files import folder_labels
from oodgate.offline.progress import say
from oodgate_detectors.calibration import threshold_rank
from oodgate_detectors.detector import Detector
from oodgate_detectors.features import Features


@dataclass(frozen=True)
class CalibrationSet:
    extracted: Extracted
    rows: Tensor  # which of the extracted images
    groups: Tensor  # for each of those rows; near-duplicates share a number

    @classmethod
    def apart_from(cls, fit_images: Fingerprints, candidates: Extracted, false_alarm_rate: float) -> "CalibrationSet":
        """The candidates that repeat no fit image. Raises if they are too few for the rate."""
        chosen = cls(candidates, *fit_images.novel(candidates.sketches))
        repeats = len(candidates) - len(chosen.distinct_rows)
        if repeats:
            say(
                f"Left out {repeats} calibration images that duplicate, or nearly duplicate, a fit image or each other."
            )
        threshold_rank(len(chosen.distinct_rows), false_alarm_rate)
        return chosen

    @property
    def distinct_rows(self) -> Tensor:
        """One row of each group. These alone count for the threshold: a burst is one draw, not ten."""
        return self.rows[first_of_each(self.groups)]

    def table(self, detectors: dict[str, Detector], backend: Backend, folder: Path) -> dict[str, Tensor]:
        """The arrays for the bundle's calibration file. `backend` extracted the images from `folder`."""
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

        classifier = backend.classifier
        paths = [self.extracted.paths[row] for row in self.rows.tolist()]
        table["images/label"] = torch.tensor(folder_labels(folder, paths, classifier.labels, classifier.label_ids))
        table["images/group"] = self.groups.unique(return_inverse=True)[1]

        encoded = picture_features(backend)
        pictures = Features(encoded.pooled, encoded.stage, classifier.backbone.head)
        return table | {f"{name}/pictures": detector.score(pictures) for name, detector in detectors.items()}
