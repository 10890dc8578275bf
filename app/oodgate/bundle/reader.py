"""Opening a bundle."""

import hashlib
import shutil
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import safetensors.numpy
from numpy.typing import NDArray

from oodgate.bundle.manifest import CALIBRATION, MANIFEST, Manifest
from oodgate.errors import BundleError
from oodgate_detectors.calibration import Calibration


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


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

    def copy_to(self, folder: Path) -> None:
        for name in (MANIFEST, *self.manifest.files):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(self.path / name, folder / name)

    def calibration(self, detector: str) -> Calibration:
        return Calibration(self.scores[f"{detector}/scores"])

    def part_calibrations(self, detector: str) -> dict[str, Calibration]:
        return {name: Calibration(scores) for name, scores in self._under(f"{detector}/parts/").items()}

    def probe_scores(self, detector: str) -> dict[str, NDArray[Any]]:
        return self._under(f"{detector}/probes/")

    @cached_property
    def scores(self) -> dict[str, NDArray[Any]]:
        return safetensors.numpy.load_file(self.path / CALIBRATION)

    def _under(self, prefix: str) -> dict[str, NDArray[Any]]:
        return {name.removeprefix(prefix): self.scores[name] for name in sorted(self.scores) if name.startswith(prefix)}
