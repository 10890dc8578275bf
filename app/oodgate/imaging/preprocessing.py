"""A model's preprocessing, as geometry that the CPU and GPU resizers share."""

import math
from typing import Literal, NamedTuple

import msgspec

CropMode = Literal["center", "squash", "border"]
ChannelOrder = Literal["rgb", "bgr"]
Interpolation = Literal["nearest", "bilinear", "bicubic", "box", "hamming", "lanczos"]


class Span(NamedTuple):
    """Along one axis, source pixels `start` to `stop` become `length` output pixels, from `offset` on."""

    start: float
    stop: float
    offset: int
    length: int

    @property
    def scale(self) -> float:
        return (self.stop - self.start) / self.length

    def in_draft(self, shrink: int, padding: float = 0) -> Span:
        """The same span in an image that was reduced by `shrink`, and has `padding` pixels before its first."""
        return self._replace(start=self.start / shrink + padding, stop=self.stop / shrink + padding)


class Preprocessing(msgspec.Struct, frozen=True):
    height: int
    width: int
    crop_pct: float
    crop_mode: CropMode
    interpolation: Interpolation
    mean: tuple[float, ...]
    std: tuple[float, ...]
    bit_depth: int | None = None  # of the data in 16-bit files that do not declare theirs
    version: Literal[1, 2] = 2  # a change to the pixels that an image yields voids thresholds, so it needs a new one
    channel_order: ChannelOrder = "rgb"  # the network's, and so that of the mean and std. Decoded pixels are RGB.

    @property
    def fill(self) -> tuple[int, int, int]:
        """The colour of the border, where the crop leaves one."""
        if self.crop_mode != "border":
            return 0, 0, 0
        red, green, blue = (round(255 * value) for value in (self.mean * 3)[:3])
        return (blue, green, red) if self.channel_order == "bgr" else (red, green, blue)

    @property
    def scaled_size(self) -> tuple[int, int]:
        """The width and height that an image is fitted to before the crop."""
        return math.floor(self.width / self.crop_pct), math.floor(self.height / self.crop_pct)

    def draft_shrink(self, width: int, height: int) -> int:
        """By how much a JPEG is reduced while it is decoded: 1, 2, 4 or 8.

        What is left is at least twice what the resize needs, which stays within 3 levels of a full decode.
        """
        spare = min(width, height) // (2 * max(self.scaled_size))
        return next((shrink for shrink in (8, 4, 2) if shrink <= spare), 1)

    def spans(self, width: int, height: int) -> tuple[Span, Span]:
        """The part of an upright image that survives resize and crop, in x and in y. Nothing else is ever resized."""
        resized_width, resized_height = self._resized(width, height)
        return _centred(width, resized_width, self.width), _centred(height, resized_height, self.height)

    def view(self, width: int, height: int) -> list[float]:
        """What the model sees: left, top, right and bottom, as shares of the image. A border lies outside 0 to 1."""
        x, y = self.spans(width, height)
        left, top = x.start - x.offset * x.scale, y.start - y.offset * y.scale
        right, bottom = left + self.width * x.scale, top + self.height * y.scale
        return [left / width, top / height, right / width, bottom / height]

    def _resized(self, width: int, height: int) -> tuple[int, int]:
        # Each mode rounds in its own way in timm and torchvision, and one pixel moves the crop.
        to_width, to_height = self.scaled_size
        if self.crop_mode == "squash":
            return to_width, to_height
        if self.crop_mode == "center" and to_width == to_height:
            short = min(width, height)
            return int(to_width * width / short), int(to_height * height / short)
        ratio = (max if self.crop_mode == "border" else min)(width / to_width, height / to_height)
        return max(1, round(width / ratio)), max(1, round(height / ratio))


def _centred(source: int, resized: int, output: int) -> Span:
    if resized < output:
        return Span(0, source, (output - resized) // 2, resized)
    first = round((resized - output) / 2)
    return Span(first * source / resized, (first + output) * source / resized, 0, output)
