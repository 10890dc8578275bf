"""The settings of `oodgate serve`. Each field becomes an option and an environment variable."""

import re
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator

from oodgate.imaging.header import MAX_BYTES, MAX_PIXELS

DEFAULT_BUNDLE = Path(__file__).parent / "default_bundle"
DEFAULT_DETECTOR = "auto"
DUPLICATE_SIMILARITY = 0.86
DEFAULT_TOP = 5
DECODE_BYTES = 2 * 2**30
HANG_TIMEOUT = 5.0
BATCH_SECONDS_AN_IMAGE = 0.25  # the least by which each further image extends a request's deadline

Device = Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$", description="auto, cpu, cuda or cuda:N.")]
Bf16 = Annotated[bool, Field(description="Use bf16 where the processor has it and the threshold holds.")]

_ORIGIN = r"\*|[a-zA-Z][\w+.-]*://[^/\s]+/?"


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    bundle: Path = Field(default=DEFAULT_BUNDLE, description="The bundle to serve. SIGHUP reads it again.")
    host: str = Field(default="127.0.0.1", min_length=1, description="The address to listen on.")
    port: int = Field(default=8000, ge=0, le=65535, description="The port to listen on; 0 picks a free one.")
    device: Device = "auto"
    bf16: Bf16 = True
    api_keys: str | None = Field(default=None, repr=False, description="Comma-separated keys; callers need one.")
    cors_origins: str | None = Field(default=None, description="Comma-separated origins whose pages may call, or *.")
    root_path: str = Field(default="", description="The path prefix under which a proxy offers the service.")
    model_name: str = Field(default="oodgate", pattern=r"^\w[\w.-]*$", description="The model's name under /v2.")

    timeout: float = Field(default=10, gt=0, le=3600, description="Seconds in which one image is answered or fails.")
    grace: float = Field(default=5, ge=0, description="Seconds for which new work is still taken after SIGTERM.")
    keep_alive: int = Field(default=650, gt=0, description="Seconds for which an idle connection stays open.")
    hang_timeout: float = Field(
        default=HANG_TIMEOUT, ge=1, description="Seconds of silence after which a process is replaced."
    )

    max_bytes: int = Field(default=MAX_BYTES, gt=0, description="The largest request body.")
    max_pixels: int = Field(default=MAX_PIXELS, gt=0, description="The most pixels in one image.")
    max_images: int = Field(default=256, gt=0, description="The most images in one request.")
    queue_bytes: int = Field(default=256 * 2**20, gt=0, description="The most request bytes held at once.")
    decode_bytes: int = Field(default=DECODE_BYTES, gt=0, description="The memory budget of images being decoded.")

    batch_size: int | None = Field(default=None, gt=0, description="The most images in one model call.")
    fronts: int | None = Field(default=None, gt=0, description="The number of HTTP processes.")
    decoders: int | None = Field(default=None, gt=0, description="The number of image decoding processes.")

    access_log: bool = Field(default=True, description="Log a line for each request.")
    class_metrics: bool = Field(default=False, description="Count rejections by predicted class.")
    capture_dir: Path | None = Field(default=None, description="Keep a sample of rejected images in this folder.")
    capture_rate: float = Field(default=0.1, gt=0, le=1, description="The share of rejected images to keep.")
    sample_dir: Path | None = Field(default=None, description="Keep a fair sample of all images in this folder.")
    sample_rate: float = Field(default=0.01, gt=0, le=1, description="The share of all images to keep.")
    capture_bytes: int = Field(default=2**30, gt=0, description="The most that kept images may take up.")

    @property
    def drain_seconds(self) -> float:
        """For how long after SIGTERM the service waits for its requests: enough for the largest batch of photos."""
        return self.grace + self.timeout + self.max_images * BATCH_SECONDS_AN_IMAGE

    @field_validator("bundle", mode="before")
    @classmethod
    def _names_a_folder(cls, bundle: object) -> object:
        if bundle == "":
            raise ValueError("it is set but empty. Name a bundle, or leave it unset for the packaged one")
        return bundle

    @field_validator("sample_dir")
    @classmethod
    def _apart_from_rejections(cls, folder: Path | None, info: ValidationInfo) -> Path | None:
        other = info.data.get("capture_dir")
        if folder and other:
            outer, inner = sorted([folder.resolve(), other.resolve()])
            if inner.is_relative_to(outer):
                raise ValueError("it must lie apart from the capture folder, since commands read folders whole")
        return folder

    @field_validator("api_keys")
    @classmethod
    def _holds_a_key(cls, keys: str | None) -> str | None:
        if keys is not None and not comma_separated(keys):
            raise ValueError("it is set but holds no key. Give one, or leave it unset to serve everyone")
        return keys

    @field_validator("cors_origins")
    @classmethod
    def _are_origins(cls, origins: str | None) -> str | None:
        if not all(re.fullmatch(_ORIGIN, origin) for origin in comma_separated(origins)):
            raise ValueError("write each origin as a scheme and a host, such as https://app.example.com:8443")
        return origins

    @field_validator("root_path")
    @classmethod
    def _as_a_prefix(cls, path: str) -> str:
        if not re.fullmatch(r"[\w./~-]*", path, re.ASCII):
            raise ValueError("write it as a plain path, such as /gate")
        return f"/{path.strip('/')}".rstrip("/")


def comma_separated(text: str | None) -> list[str]:
    return [item.strip() for item in (text or "").split(",") if item.strip()]
