"""What a bundle keeps of its calibration images, and how calibration.safetensors names it."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file

from oodgate.bundle.manifest import Manifest
from oodgate_detectors.calibration import REPEATS_A_FIT_IMAGE, Calibration

Array = NDArray[Any]

_TRAFFIC_ROWS = "traffic/rows"


class DetectorScores(NamedTuple):
    scores: Array  # for each calibration image
    parts: dict[str, Array]  # what those scores are made of
    probes: dict[str, Array]  # for each kind of made-up image
    pictures: Array | None  # for the check pictures, which format 1 did not record


class Answers(NamedTuple):
    """The classifier's answer for each calibration image."""

    predicted: Array
    confidence: Array
    label: Array  # the true class, or -1 where that is not known


class Traffic(NamedTuple):
    """Traffic sets the threshold. The other rows have labels, and serve only the promise on errors."""

    rows: Array  # a mask
    known_share: Array  # one number: at least this share of them belong


@dataclass(frozen=True)
class CalibrationTable:
    detectors: dict[str, DetectorScores]
    groups: Array  # near-duplicates share a number, and -1 is a near-duplicate of a fit image
    answers: Answers | None  # format 1 did not record them
    heat_scale: Array | None
    traffic: Traffic | None = None

    def calibration(self, detector: str, part: str | None = None) -> Calibration:
        own = self.detectors[detector]
        scores = own.parts[part] if part else own.scores
        rows, known_share = (self.traffic.rows, self.traffic.known_share.item()) if self.traffic else (..., None)
        return Calibration(scores[rows].tolist(), self.groups[rows].tolist(), known_share)

    @property
    def for_errors(self) -> Array:
        """A mask of the rows that a promise on errors rests on."""
        is_new = self.groups != REPEATS_A_FIT_IMAGE
        return is_new & ~self.traffic.rows if self.traffic else is_new

    def take(self, rows: Array) -> CalibrationTable:
        arrays = {name: values[rows] if _is_by_image(name) else values for name, values in self._arrays().items()}
        return self._of(arrays, self.detectors)

    def after(self, labelled: CalibrationTable) -> CalibrationTable:
        """Returns this table of traffic, with the rows of another before its own."""
        first = labelled._arrays() | {_TRAFFIC_ROWS: np.zeros(len(labelled.groups), bool)}
        arrays = {
            name: np.concatenate([first[name], values]) if _is_by_image(name) else values
            for name, values in self._arrays().items()
        }
        return self._of(arrays, self.detectors)

    @classmethod
    def load(cls, path: Path, manifest: Manifest) -> CalibrationTable:
        # Format 1 kept one image of each group, and sorted each array by itself, which is enough for thresholds.
        return cls._of({"images/group": np.arange(manifest.promise.n)} | load_file(path), manifest.detectors)

    def save(self, path: Path) -> None:
        save_file({name: np.ascontiguousarray(values) for name, values in self._arrays().items()}, path)

    @classmethod
    def _of(cls, arrays: dict[str, Array], detector_names: Iterable[str]) -> CalibrationTable:
        def under(prefix: str) -> dict[str, Array]:
            return {name.removeprefix(prefix): arrays[name] for name in sorted(arrays) if name.startswith(prefix)}

        detectors = {
            name: DetectorScores(
                arrays[f"{name}/scores"],
                under(f"{name}/parts/"),
                under(f"{name}/probes/"),
                arrays.get(f"{name}/pictures"),
            )
            for name in detector_names
        }
        images, traffic = under("images/"), under("traffic/")
        groups = images.pop("group")
        answers = Answers(**images) if images else None
        return cls(detectors, groups, answers, arrays.get("heat/scale"), Traffic(**traffic) if traffic else None)

    def _arrays(self) -> dict[str, Array]:
        arrays = {"images/group": self.groups, "heat/scale": self.heat_scale}
        for prefix, record in ("images", self.answers), ("traffic", self.traffic):
            arrays |= {f"{prefix}/{name}": values for name, values in record._asdict().items()} if record else {}
        for name, own in self.detectors.items():
            arrays |= {f"{name}/scores": own.scores, f"{name}/pictures": own.pictures}
            arrays |= {f"{name}/parts/{part}": values for part, values in own.parts.items()}
            arrays |= {f"{name}/probes/{kind}": values for kind, values in own.probes.items()}
        return {name: values for name, values in arrays.items() if values is not None}


def _is_by_image(name: str) -> bool:
    return name.startswith(("images/", _TRAFFIC_ROWS)) or name.split("/")[1] in ("scores", "parts")
