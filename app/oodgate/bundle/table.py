"""What a bundle keeps of its calibration images, and how calibration.safetensors names it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file

from oodgate.bundle.manifest import Manifest
from oodgate_detectors.calibration import Calibration

Array = NDArray[Any]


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


@dataclass(frozen=True)
class CalibrationTable:
    detectors: dict[str, DetectorScores]
    groups: Array  # near-duplicates share a number, and -1 is a near-duplicate of a fit image
    answers: Answers | None  # format 1 did not record them
    heat_scale: Array | None

    def calibration(self, detector: str, part: str | None = None) -> Calibration:
        own = self.detectors[detector]
        return Calibration((own.parts[part] if part else own.scores).tolist(), self.groups.tolist())

    @classmethod
    def load(cls, path: Path, manifest: Manifest) -> CalibrationTable:
        arrays = load_file(path)

        def under(prefix: str) -> dict[str, Array]:
            return {name.removeprefix(prefix): arrays[name] for name in sorted(arrays) if name.startswith(prefix)}

        detectors = {
            name: DetectorScores(
                arrays[f"{name}/scores"],
                under(f"{name}/parts/"),
                under(f"{name}/probes/"),
                arrays.get(f"{name}/pictures"),
            )
            for name in manifest.detectors
        }
        images = under("images/")
        # Format 1 kept one image of each group, and sorted each array by itself, which is enough for thresholds.
        groups = images.pop("group", np.arange(manifest.promise.n))
        return cls(detectors, groups, Answers(**images) if images else None, arrays.get("heat/scale"))

    def save(self, path: Path) -> None:
        arrays = {"images/group": self.groups, "heat/scale": self.heat_scale}
        if self.answers:
            arrays |= {f"images/{name}": values for name, values in self.answers._asdict().items()}
        for name, own in self.detectors.items():
            arrays |= {f"{name}/scores": own.scores, f"{name}/pictures": own.pictures}
            arrays |= {f"{name}/parts/{part}": values for part, values in own.parts.items()}
            arrays |= {f"{name}/probes/{kind}": values for kind, values in own.probes.items()}
        save_file({name: np.ascontiguousarray(values) for name, values in arrays.items() if values is not None}, path)
