"""Opening a bundle."""

import hashlib
import os
import shutil
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from oodgate.bundle.manifest import CALIBRATION, DOUBT, INT8_MODEL, MANIFEST, Manifest
from oodgate.bundle.table import CalibrationTable
from oodgate.errors import BundleError


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@dataclass(frozen=True)
class Bundle:
    path: Path
    manifest: Manifest

    @classmethod
    def open(cls, folder: str | os.PathLike[str], *, verify: bool = True) -> Bundle:
        path = Path(folder)
        try:
            manifest = Manifest.decode((path / MANIFEST).read_bytes())
            for name, expected in manifest.files.items() if verify else ():
                if file_hash(path / name) != expected:
                    raise BundleError(f"{name} is corrupt or from another bundle: it does not match its hash")
        except (OSError, BundleError) as error:
            raise BundleError(f"Cannot open the bundle {path}: {error}.") from error
        return cls(path, manifest)

    def copy_to(self, folder: Path) -> Bundle:
        """Returns the copy, verified, since another bundle may take this one's place at any moment."""
        for name in (MANIFEST, *self.manifest.files):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(self.path / name, folder / name)
        return Bundle.open(folder)

    @property
    def int8_model(self) -> Path | None:
        return self.path / INT8_MODEL if self.manifest.precision == "int8" else None

    @cached_property
    def table(self) -> CalibrationTable:
        return CalibrationTable.load(self.path / CALIBRATION, self.manifest)

    @property
    def can_bound_errors(self) -> bool:
        answers = self.table.answers
        return DOUBT in self.table.detectors and answers is not None and bool((answers.label >= 0).any())
