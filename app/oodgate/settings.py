"""The settings of `oodgate serve`. Each field becomes an option and an environment variable."""

from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, StringConstraints

from oodgate.imaging.header import MAX_BYTES, MAX_PIXELS

DEFAULT_BUNDLE = Path(__file__).parent / "default_bundle"
DEFAULT_DETECTOR = "auto"
DUPLICATE_SIMILARITY = 0.86
DEVICE_PATTERN = r"^(auto|cpu|cuda(:\d+)?)$"
DECODE_BYTES = 2 * 2**30


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    bundle: Path = Field(default=DEFAULT_BUNDLE, description="The bundle to serve. SIGHUP reads it again.")
    host: str = Field(default="127.0.0.1", description="The address to listen on.")
    port: int = Field(default=8000, ge=0, le=65535, description="The port to listen on; 0 picks a free one.")
    device: Annotated[str, StringConstraints(pattern=DEVICE_PATTERN)] = Field(
        default="auto", description="auto, cpu, cuda or cuda:N."
    )
    api_keys: str | None = Field(
        default=None, pattern=r"[^,\s]", repr=False, description="Comma-separated keys, of which callers need one."
    )

    timeout: float = Field(default=10, gt=0, le=3600, description="Seconds in which a request is answered or fails.")
    grace: float = Field(default=5, ge=0, description="Seconds for which new work is still taken after SIGTERM.")
    keep_alive: int = Field(default=650, gt=0, description="Seconds for which an idle connection stays open.")
    hang_timeout: float = Field(default=5, ge=1, description="Seconds of silence after which the engine is replaced.")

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
    capture_bytes: int = Field(default=2**30, gt=0, description="The most that kept images may take up.")
