"""Opening a bundle."""

import hashlib
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from oodgate.bundle.manifest import CALIBRATION, DOUBT, INT8_MODEL, MANIFEST, Manifest
from oodgate.bundle.migration import current_calibration
from oodgate.errors import BundleError
from oodgate_detectors.calibration import REPEATS_A_FIT_IMAGE, Calibration
from oodgate_detectors.error_bound import ErrorBound, LabelledAnswers


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def calibration_in(table: Mapping[str, Any], detector: str) -> Calibration:
    """`table` holds the arrays of a calibration file."""
    return Calibration(table[f"{detector}/scores"].tolist(), table["images/group"].tolist())


class CalibrationImages(NamedTuple):
    """A row for each calibration image, in the order of each detector's scores."""

    predicted: NDArray[np.int64]  # the classifier's class,
    confidence: NDArray[np.float32]  # and its probability
    label: NDArray[np.int64]  # the true class, or -1 where that is not known
    group: NDArray[np.int64]  # near-duplicates share a number; -1 is a near-duplicate of a fit image


@dataclass(frozen=True)
class Bundle:
    path: Path
    manifest: Manifest

    @classmethod
    def open(cls, path: Path, *, verify: bool = True) -> "Bundle":
        try:
            manifest = Manifest.decode((path / MANIFEST).read_bytes())
            for name, expected in manifest.files.items() if verify else ():
                if file_hash(path / name) != expected:
                    raise BundleError(f"{name} is corrupt or from another bundle: it does not match its hash")
        except (OSError, BundleError) as error:
            raise BundleError(f"Cannot open the bundle {path}: {error}.") from error
        return cls(path, manifest)

    def copy_to(self, folder: Path) -> "Bundle":
        """Returns the copy, verified, since another bundle may take this one's place at any moment."""
        for name in (MANIFEST, *self.manifest.files):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(self.path / name, folder / name)
        return Bundle.open(folder)

    @property
    def int8_model(self) -> Path | None:
        return self.path / INT8_MODEL if self.manifest.precision == "int8" else None

    def calibration(self, detector: str) -> Calibration:
        return calibration_in(self.table, detector)

    def part_calibrations(self, detector: str) -> dict[str, Calibration]:
        parts = self._under(f"{detector}/parts/")
        return {name: Calibration(values, self.table["images/group"].tolist()) for name, values in parts.items()}

    def calibration_images(self) -> CalibrationImages:
        columns = self._under("images/")
        if "predicted" not in columns:
            raise BundleError(
                "This bundle was calibrated by a release that kept no record of each image. "
                "Calibrate it again, with `oodgate calibrate --images DIR`."
            )
        return CalibrationImages(**columns)

    @property
    def can_bound_errors(self) -> bool:
        return f"{DOUBT}/scores" in self.table and bool((self.table["images/label"] >= 0).any())

    def labelled_answers(self, accepted_below: float) -> LabelledAnswers:
        """Returns the answers for the new calibration images that score under this threshold.

        One with no label counts as wrong, since nothing shows that those with labels were a fair draw.
        """
        if not self.can_bound_errors:
            raise BundleError(
                "A promise on errors needs labelled calibration images. Run `oodgate calibrate --images DIR` with "
                "a folder for each class, or with a CSV of paths and labels."
            )
        images, scores = self.calibration_images(), self.table[f"{self.manifest.detector}/scores"].astype(float)
        rows = (images.group != REPEATS_A_FIT_IMAGE) & (scores < accepted_below)
        doubts = self.table[f"{DOUBT}/scores"].astype(float)
        wrong, unlabelled = (images.label != images.predicted)[rows], int((images.label[rows] < 0).sum())
        return LabelledAnswers(doubts[rows], wrong, images.group[rows], unlabelled)

    def error_bound(self) -> ErrorBound | None:
        """Returns the bundle's own promise on errors. Raises if the calibration images do not support it."""
        rate = self.manifest.error_rate
        return self.labelled_answers(self.manifest.promise.threshold).require(rate) if rate else None

    def probe_scores(self, detector: str) -> dict[str, NDArray[Any]]:
        return self._under(f"{detector}/probes/")

    def picture_scores(self, detector: str) -> NDArray[Any] | None:
        """What the check pictures scored when the threshold was set, if the bundle recorded that."""
        return self.table.get(f"{detector}/pictures")

    @cached_property
    def table(self) -> dict[str, NDArray[Any]]:
        """Every array of the calibration file."""
        return current_calibration(safetensors.numpy.load_file(self.path / CALIBRATION), self.manifest)

    def _under(self, prefix: str) -> dict[str, NDArray[Any]]:
        return {name.removeprefix(prefix): self.table[name] for name in sorted(self.table) if name.startswith(prefix)}
