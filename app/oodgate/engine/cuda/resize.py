"""Resize and crop for a batch of images of any sizes, in one kernel launch, with Pillow's arithmetic."""

import functools

import torch
import triton
import triton.language as tl
from torch import Tensor

from oodgate.imaging.preprocessing import Preprocessing

BLOCK = 256
_FILTER_RADII = {"bilinear": 1, "bicubic": 2}
_FRACTION_BITS = 32  # a row of the table is all int64, so its real numbers are in fixed point


def resize_and_crop(
    images: list[Tensor], sizes: list[tuple[int, int]], shrinks: list[int], preprocessing: Preprocessing
) -> Tensor:
    """uint8 3 x height x width images, with any strides, to one NHWC batch.

    Each image has been reduced by its shrink from its size, which is a width and a height.
    """
    if preprocessing.interpolation not in _FILTER_RADII:
        raise NotImplementedError(f"The GPU has no {preprocessing.interpolation} resize.")
    rows = [
        (image.data_ptr(), *image.stride(), *_geometry(preprocessing, size, shrink))
        for image, size, shrink in zip(images, sizes, shrinks, strict=True)
    ]
    device, height, width = images[0].device, preprocessing.height, preprocessing.width
    table = torch.tensor(rows).to(device)
    batch = torch.empty(len(images), height, width, 3, dtype=torch.uint8, device=device)
    grid = triton.cdiv(height * width, BLOCK), len(images)
    radius = _FILTER_RADII[preprocessing.interpolation]
    _resize[grid](table, batch, table.shape[1], height, width, *preprocessing.fill, radius, BLOCK)
    return batch


@functools.lru_cache(4096)
def _geometry(preprocessing: Preprocessing, size: tuple[int, int], shrink: int) -> tuple[int, ...]:
    one = 2**_FRACTION_BITS
    numbers: list[int] = []
    for side, full_span in zip(size, preprocessing.spans(*size), strict=True):
        span = full_span.in_draft(shrink)
        numbers += -(-side // shrink), round(span.start * one), round(span.scale * one), span.offset, span.length
    return tuple(numbers)


@triton.jit
def _window(axis: tl.tensor, position: tl.tensor, radius: tl.constexpr) -> tuple[tl.tensor, ...]:
    """Along one axis, the source pixels that each output position draws on."""
    size, offset, length = tl.load(axis).to(tl.int32), tl.load(axis + 3), tl.load(axis + 4)
    start, scale = tl.load(axis + 1), tl.load(axis + 2)
    inside = (position >= offset) & (position < offset + length)
    step = tl.minimum(tl.maximum(position - offset, 0), length - 1)
    centre = start + step * scale + scale // 2
    stretch = tl.maximum(scale.to(tl.float32) / 4294967296.0, 1.0)
    reach = (radius * stretch + 0.5).to(tl.int32)
    first = (centre >> 32).to(tl.int32) - reach
    # From the middle of the first source pixel to the centre; small, so float32 holds it in the widest panorama.
    lead = (centre - (first.to(tl.int64) << 32)).to(tl.float32) / 4294967296.0 - 0.5
    return size, inside, first, lead, stretch, 2 * reach + 1


@triton.jit
def _weight(index: tl.tensor, size: tl.tensor, distance: tl.tensor, radius: tl.constexpr) -> tl.tensor:
    d = tl.abs(distance)
    if radius == 1:
        weight = 1.0 - d
    else:  # Keys' cubic with a = -0.5
        weight = tl.where(d < 1.0, 1.0 + d * d * (1.5 * d - 2.5), 2.0 + d * (d * (2.5 - 0.5 * d) - 4.0))
    return tl.where((d < radius) & (index >= 0) & (index < size), weight, 0.0)


@triton.jit
def _level(total: tl.tensor, weights: tl.tensor) -> tl.tensor:
    return tl.minimum(tl.maximum(tl.floor(total / weights + 0.5), 0.0), 255.0)


@triton.jit
def _resize(
    table: tl.tensor,
    batch: tl.tensor,
    columns: tl.constexpr,
    height: tl.constexpr,
    width: tl.constexpr,
    fill_red: tl.constexpr,
    fill_green: tl.constexpr,
    fill_blue: tl.constexpr,
    radius: tl.constexpr,
    block: tl.constexpr,
) -> None:
    image = tl.program_id(1)
    pixel = tl.program_id(0) * block + tl.arange(0, block)
    row = table + image * columns
    source = tl.load(row).to(tl.pointer_type(tl.uint8))
    plane_stride, y_stride, x_stride = tl.load(row + 1), tl.load(row + 2), tl.load(row + 3)
    x_size, x_inside, x_first, x_lead, x_stretch, x_taps = _window(row + 4, pixel % width, radius)
    y_size, y_inside, y_first, y_lead, y_stretch, y_taps = _window(row + 9, pixel // width, radius)

    zero = tl.zeros([block], tl.float32)
    red, green, blue, weights = zero, zero, zero, zero
    for y_tap in range(y_taps):
        y = y_first + y_tap
        line = source + tl.minimum(tl.maximum(y, 0), y_size - 1) * y_stride
        line_red, line_green, line_blue, line_weights = zero, zero, zero, zero
        for x_tap in range(x_taps):
            x = x_first + x_tap
            x_weight = _weight(x, x_size, (x_tap - x_lead) / x_stretch, radius)
            sample = line + tl.minimum(tl.maximum(x, 0), x_size - 1) * x_stride
            line_red += x_weight * tl.load(sample).to(tl.float32)
            line_green += x_weight * tl.load(sample + plane_stride).to(tl.float32)
            line_blue += x_weight * tl.load(sample + 2 * plane_stride).to(tl.float32)
            line_weights += x_weight
        # Pillow rounds to whole levels between its two passes.
        y_weight = _weight(y, y_size, (y_tap - y_lead) / y_stretch, radius)
        red += y_weight * _level(line_red, line_weights)
        green += y_weight * _level(line_green, line_weights)
        blue += y_weight * _level(line_blue, line_weights)
        weights += y_weight

    target = batch + (image.to(tl.int64) * (height * width) + pixel) * 3
    inside, real = x_inside & y_inside, pixel < height * width
    tl.store(target, tl.where(inside, _level(red, weights), fill_red).to(tl.uint8), real)
    tl.store(target + 1, tl.where(inside, _level(green, weights), fill_green).to(tl.uint8), real)
    tl.store(target + 2, tl.where(inside, _level(blue, weights), fill_blue).to(tl.uint8), real)
