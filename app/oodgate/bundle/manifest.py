"""manifest.json, and the names of the files beside it."""

import hashlib
import json
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from oodgate.errors import BundleError
from oodgate.imaging.preprocessing import Preprocessing

FORMAT = 3

MANIFEST = "manifest.json"
DETECTORS = "detectors.safetensors"
CALIBRATION = "calibration.safetensors"
FINGERPRINTS = "fingerprints.safetensors"
MEMORY = "memory.safetensors"
MODEL_FOLDER = "model"
REFERENCE_FOLDER = "reference"
INT8_MODEL = "int8.xml"
ONNX_FILE = "model.onnx"  # in the model's folder
FILES = (
    *(DETECTORS, CALIBRATION, FINGERPRINTS, MEMORY),
    *(
        f"{folder}/{name}"
        for folder in (MODEL_FOLDER, REFERENCE_FOLDER)
        for name in ("config.json", "model.safetensors")
    ),
    *(INT8_MODEL, "int8.bin", f"{MODEL_FOLDER}/{ONNX_FILE}"),
)

DOUBT = "doubt"  # the stored detector that ranks answers for the promise on errors
AUTO, TAUGHT = "auto", "taught"  # teaching builds the second on the first

Precision = Literal["fp32", "int8"]


class ModelRecord(Struct, frozen=True):
    name: str
    weights_sha256: str
    bundled: bool  # the weights are in the bundle; otherwise timm fetches them by name
    weights: str = ""  # which of a checkpoint's sets, if it had several
    pooling: str = ""
    head: str = ""  # the layers in place of timm's last one, if there are several
    hub_commit: str = ""  # REPOSITORY@COMMIT, for weights that came from the hub
    guessed: tuple[str, ...] = ()  # the settings of the preprocessing that nothing stated
    side: int = 0  # the size at which the default reference runs


class BackendRecord(Struct, frozen=True):
    """One way from bytes to features, on one kind of hardware."""

    runtime: str
    precision: str  # of the arithmetic
    jpeg_decoder: str
    hardware: str

    def __str__(self) -> str:
        return f"{self.runtime} in {self.precision} with {self.jpeg_decoder} ({self.hardware})"


class Samples(Struct, frozen=True):
    fit: int
    calibration: int
    outliers: int
    taught: int = 0


class Promise(Struct, frozen=True):
    false_alarm_rate: Annotated[float, Meta(gt=0, lt=1)]
    confidence: float
    threshold: float
    k: int
    n: int


class HeatMapCheck(Struct, frozen=True):
    """How often the hottest cell lay on a foreign patch pasted into a held-out image."""

    hits: int
    trials: int
    chance: float
    subspace: Any  # the state of the map's detector, or None where the check failed


class Manifest(Struct, frozen=True, kw_only=True):
    format_version: int = FORMAT
    id: str = ""
    model: ModelRecord
    reference: ModelRecord | None = None
    preprocessing: Preprocessing
    precision: Precision  # of the stored model
    calibrated_with: BackendRecord | None = None  # format 1 did not record it
    samples: Samples
    detector: str
    promise: Promise
    error_rate: Annotated[float, Meta(gt=0, lt=1)] | None = None  # the promise on confident answers, if there is one
    detectors: dict[str, Any]
    heat_map: HeatMapCheck
    files: dict[str, str] = {}  # name: SHA-256
    labels: list[str]
    label_ids: list[str] = []  # other names by which a class's folder may go, such as WordNet ids

    @property
    def form(self) -> str:
        return form_of(self.model.name, self.precision)

    @property
    def kinds(self) -> list[str]:
        """The names of the unknown kinds that the serving detector was taught."""
        return self.detectors[self.detector].get("kinds", [])

    @property
    def would_learn_from_a_reference(self) -> bool:
        """A reference has to learn the classes from the fit images."""
        classes = len(self.labels)
        return not self.reference and classes <= 100 and self.samples.fit >= 8 * classes

    def sealed(self, files: dict[str, str]) -> Manifest:
        listed = msgspec.structs.replace(self, format_version=FORMAT, files=files)
        return msgspec.structs.replace(listed, id=_content_hash(msgspec.to_builtins(listed)))

    def encode(self) -> bytes:
        return msgspec.json.format(msgspec.json.encode(self), indent=1) + b"\n"

    @classmethod
    def decode(cls, text: bytes) -> Manifest:
        try:
            fields = msgspec.json.decode(text, type=dict[str, Any])
            version = fields.get("format_version")
            if isinstance(version, int) and version > FORMAT:
                raise BundleError(f"it has format {version}, newer than this release's {FORMAT}. Upgrade oodgate")
            manifest = msgspec.convert(fields, cls)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise BundleError(f"{MANIFEST} is corrupt: {error}") from error
        if manifest.id != _content_hash(fields):
            raise BundleError(
                f"{MANIFEST} does not match its content hash: its model, weights hash or settings were edited. "
                "Use `oodgate calibrate` to change the detector or the rate"
            )
        strangers = manifest.files.keys() - FILES
        if strangers:
            raise BundleError(f"{MANIFEST} lists files that no bundle has: {sorted(strangers)}")
        return manifest


def form_of(model: str, precision: Precision) -> str:
    """Returns fp32, or a form of model that runs on CPUs only."""
    return "ONNX" if model.lower().endswith(".onnx") else precision


def _content_hash(fields: dict[str, Any]) -> str:
    """The manifest lists every file's hash, so this covers the whole bundle."""
    return hashlib.sha256(json.dumps(fields | {"id": ""}, sort_keys=True).encode()).hexdigest()[:16]
