"""The options of each job. A field is both a keyword of the Python function and an option of the command."""

import functools
import inspect
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from pydantic import BaseModel, ConfigDict, Field, PlainValidator, SkipValidation, ValidationError
from pydantic.dataclasses import dataclass

from oodgate.bundle.manifest import DOUBT, Precision
from oodgate.errors import OptionError, own_errors
from oodgate.imaging.preprocessing import ChannelOrder, CropMode, Interpolation
from oodgate.settings import DEFAULT_BUNDLE, DEFAULT_DETECTOR, DEFAULT_TOP, DUPLICATE_SIMILARITY, Bf16, Device
from oodgate_detectors.options import Options

AnyPath = str | os.PathLike[str]

_STRICT = ConfigDict(extra="forbid", allow_inf_nan=False)
_USUAL = "epa", "pca-fusion", "msp"
_DETECTOR_OPTIONS = ", ".join(Options.__struct_fields__)


def _path(value: object) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise ValueError("It should be a path")
    return Path(value).expanduser()


def _existing(value: object) -> Path:
    if not _path(value).exists():
        raise ValueError(f"{str(value)!r} does not exist")
    return _path(value)


def _new_file(value: object) -> Path:
    """Makes the file's folder now, so that a wrong path fails before the work and not after it."""
    if _path(value).is_dir():
        raise ValueError(f"{str(value)!r} is a folder")
    _path(value).parent.mkdir(parents=True, exist_ok=True)
    return _path(value)


def _bf16_setting() -> Any:
    return os.environ.get("OODGATE_BF16") or True


# A field's title is what stands for its value in a command's help.
Existing = Annotated[AnyPath, PlainValidator(_existing)]
Folder = Annotated[AnyPath, PlainValidator(_path)]
NewFile = Annotated[AnyPath, PlainValidator(_new_file)]
Share = Annotated[float, Field(ge=1e-9, lt=1)]
Numbers = SkipValidation[float | Sequence[float] | None]  # InputSettings checks them with a checkpoint's own
BundlePath = Annotated[Existing, Field(description="The bundle's folder.")]
Similarity = Annotated[float, Field(ge=0.5, le=1)]


@dataclass(frozen=True, kw_only=True, config=_STRICT)
class _Writing:
    out: Folder = Field(description="The folder for the new bundle.")
    force: bool = Field(default=False, description="Replace a bundle that is already there.")
    trust_images: bool = Field(default=False, description="Go on although some images seem not to belong.")
    device: Device = "auto"


@dataclass(frozen=True, config=_STRICT)
class FitOptions(_Writing):
    model: Annotated[AnyPath, PlainValidator(str)] = Field(
        description="A checkpoint's architecture, a model folder, an ONNX file, a timm name or hf-hub:REPO."
    )
    _: KW_ONLY
    checkpoint: Existing | None = Field(default=None, description="The weights, as your training saved them.")
    weights: str | None = Field(default=None, description="Which set in a checkpoint, if not the most accurate.")
    head_activation: Literal["relu", "gelu", "silu", "leaky-relu", "hardswish", "tanh", "none"] = Field(
        default="relu", description="Between the layers of your own head. A checkpoint does not record it."
    )
    labels: Existing | None = Field(default=None, description="Class names: lines, numbered lines, CSV or JSON.")
    input_size: Numbers = Field(default=None, title="[[C] H] W", description="The size that the model was trained at.")
    mean: Numbers = Field(default=None, title="R [G B]", description="Subtracted from pixels that go from 0 to 1.")
    std: Numbers = Field(default=None, title="R [G B]", description="What they are then divided by.")
    crop_pct: float | None = Field(default=None, description="The share of the resized side that the crop keeps.")
    crop_mode: CropMode | None = Field(default=None, description="center, border (a letterbox), or squash.")
    interpolation: Interpolation | None = Field(default=None, description="The resize's filter, such as bilinear.")
    channel_order: ChannelOrder | None = Field(default=None, description="rgb, or bgr as OpenCV reads images.")
    bit_depth: int | None = Field(default=None, ge=8, le=16, description="Of 16-bit files that do not declare theirs.")
    images: Existing = Field(description="In-distribution images: a folder, or a list or CSV.")
    calibration: Existing | None = Field(default=None, description="Images that the classifier was not trained on.")
    holdout: Share | None = Field(default=None, description="Use this share of --images as --calibration.")
    outliers: Existing | None = Field(default=None, description="Images that should be rejected, to learn from.")
    reference: str | bool | None = Field(
        default=None, title="[NAME]", description="Add a second opinion, from DINOv2-S or a timm encoder that you name."
    )
    detector: str = Field(default=DEFAULT_DETECTOR, description="The detector that serves.")
    only: Sequence[str] = Field(default=(), description=f"Fit these beside it, in place of {', '.join(_USUAL)}.")
    all: bool = Field(default=False, description="Fit every detector, to compare them or to switch later.")
    option: Mapping[str, Any] = Field(default={}, title="NAME=VALUE", description=f"One of: {_DETECTOR_OPTIONS}.")
    false_alarm_rate: Share = Field(default=0.05, description="The most in-distribution traffic to reject.")
    error_rate: Share | Literal["none"] | None = Field(
        default=None, description="Also promise that at most this share of confident answers is wrong."
    )
    duplicate_similarity: Similarity = Field(
        default=DUPLICATE_SIMILARITY, description="How alike two images must be to count as one. 1 means copies only."
    )
    precision: Precision = Field(default="fp32", description="fp32, or int8, which is faster and for CPUs only.")
    bundle_weights: bool = Field(default=True, description="Carry published weights too, to start with no network.")

    def __post_init__(self) -> None:
        if (self.calibration is None) == (self.holdout is None):
            raise OptionError(
                "Give either --calibration DIR or --holdout FRACTION. "
                "The threshold needs images that the classifier was not trained on."
            )
        if self.all and self.only:
            raise OptionError("Give either --all or --only.")
        self.detector_options()

    def detectors(self, every_one: Iterable[str]) -> list[str]:
        """Returns the names to fit, with the serving one first."""
        return list(dict.fromkeys([self.detector, DOUBT, *(every_one if self.all else self.only or _USUAL)]))

    def detector_options(self) -> Options:
        try:
            return msgspec.convert(self.option, Options, strict=False)
        except msgspec.ValidationError as error:
            raise OptionError(f"{error}. The options are: {_DETECTOR_OPTIONS}.", "option") from error


@dataclass(frozen=True, config=_STRICT)
class CalibrateOptions(_Writing):
    """An option that is None keeps what the bundle has."""

    bundle: BundlePath = DEFAULT_BUNDLE
    _: KW_ONLY
    images: Existing | None = Field(default=None, description="New calibration images, in place of the stored scores.")
    answers: Existing | None = Field(default=None, description="From `review --for calibration`, if they are traffic.")
    detector: str | None = Field(default=None, description="Switch to another of the bundle's detectors.")
    false_alarm_rate: Share | None = Field(default=None, description="A new promise.")
    error_rate: Share | Literal["none"] | None = Field(default=None, description="A new promise on errors, or none.")
    duplicate_similarity: Similarity | None = Field(default=None, description="In place of the fit's.")
    bundle_weights: bool = Field(default=False, description="Add any weights that it would fetch from the hub.")

    def __post_init__(self) -> None:
        if self.answers and not self.images:
            raise OptionError("Give --images too: the traffic that the answers are about.")


@dataclass(frozen=True, config=_STRICT)
class TrafficOptions:
    bundle: BundlePath
    _: KW_ONLY
    images: Existing = Field(description="Traffic: a folder, such as the server's --sample-dir, or a list.")
    answers: AnyPath
    device: Device = "auto"
    bf16: Bf16 = Field(default_factory=_bf16_setting, validate_default=True)


@dataclass(frozen=True, kw_only=True, config=_STRICT)
class TeachOptions(TrafficOptions):
    answers: Existing = Field(description="A CSV of path, belongs and label, as `review` writes it.")
    out: Folder = Field(description="The folder for the new bundle.")
    force: bool = Field(default=False, description="Replace a bundle that is already there.")


@dataclass(frozen=True, kw_only=True, config=_STRICT)
class ReviewOptions(TrafficOptions):
    answers: NewFile = Field(description="The CSV that keeps the answers. A review goes on from those in it.")
    purpose: Literal["teaching", "calibration"] = "teaching"
    next: int | None = Field(default=None, ge=1, description="Print the paths of so many images to ask about, and end.")
    export: Folder | None = Field(
        default=None, description="Copy the answered images into class folders here, and end."
    )
    out: Folder | None = Field(default=None, description="Where the page's button writes the new bundle.")
    port: int = Field(default=0, ge=0, le=65535, description="The page's port on 127.0.0.1, if not any free one.")


@dataclass(frozen=True, kw_only=True, config=_STRICT)
class _Measuring:
    id: Existing = Field(description="In-distribution images that were not used to fit or calibrate.")
    ood: Mapping[str, Existing] = Field(default={}, title="NAME=DIR", description="A set that should be rejected.")
    json: NewFile | None = Field(default=None, description="Write every figure to this file.")
    report: NewFile | None = Field(default=None, description="Write a self-contained HTML report to this file.")
    device: Device = "auto"


@dataclass(frozen=True, config=_STRICT)
class EvaluateOptions(_Measuring):
    bundle: BundlePath = DEFAULT_BUNDLE
    _: KW_ONLY
    corruptions: bool = Field(default=False, description="Add damaged copies, and harmlessly changed ones.")
    odin: bool = Field(default=False, description="Add ODIN, which is several times slower than the rest together.")
    unknown_share: Share = Field(default=0.1, description="The share of OOD traffic at which to give the total error.")

    def __post_init__(self) -> None:
        if not (self.ood or self.corruptions):
            raise OptionError("Give at least one --ood NAME=DIR, or --corruptions.")


@dataclass(frozen=True, config=_STRICT)
class CompareOptions(_Measuring):
    old: Existing
    new: Existing
    min_caught: float | None = Field(
        default=None, ge=0, le=100, kw_only=True, title="PERCENT", description="In place of: no fewer than before."
    )
    bf16: Bf16 = Field(default_factory=_bf16_setting, validate_default=True, kw_only=True)

    def __post_init__(self) -> None:
        if self.min_caught is not None and not self.ood:
            raise OptionError("--min-caught needs at least one --ood NAME=DIR.")


@dataclass(frozen=True, config=_STRICT)
class GateOptions:
    bundle: BundlePath = DEFAULT_BUNDLE
    device: Device = "auto"
    bf16: Bf16 = Field(default_factory=_bf16_setting, validate_default=True)


class PredictOptions(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    top: int = Field(default=DEFAULT_TOP, ge=1, description="How many classes to list.")
    false_alarm_rate: Share | None = Field(default=None, description="Decide at this rate instead of the bundle's.")
    error_rate: Share | None = Field(
        default=None, description="Mark answers confident at this rate instead of the bundle's."
    )


def checked[**P, T](options: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Returns the options, or raises an OptionError that names the first wrong one."""
    try:
        by_name = inspect.signature(options).bind_partial(*args).arguments if args else {}
        return options(**by_name, **kwargs)  # type: ignore[call-arg]
    except ValidationError as error:
        problem = error.errors()[0]
        raise OptionError(problem["msg"].removeprefix("Value error, ") + ".", str(problem["loc"][0])) from None


def taking[**P, T, R](options: Callable[P, T]) -> Callable[[Callable[[T], R]], Callable[P, R]]:
    """Makes a function of an options object public: it takes the fields instead, and raises only our own errors."""

    def make_public(job: Callable[[T], R]) -> Callable[P, R]:
        @functools.wraps(job)
        def public(*args: P.args, **kwargs: P.kwargs) -> R:
            with own_errors():
                return job(checked(options, *args, **kwargs))

        vars(public)["__signature__"] = inspect.signature(options)
        return public

    return make_public
