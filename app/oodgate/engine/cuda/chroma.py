"""Giving nvJPEG's images the colour detail that Pillow's have.

Most JPEGs store one chroma pair (Cb, Cr) for each cell of 2x2 or 2x1 pixels. nvJPEG repeats the pair over its cell,
while libjpeg, under Pillow, interpolates between cells. That alone would move scores enough to double the false alarms.
So one kernel recovers each cell's pair from the RGB, and another interpolates with libjpeg's integer arithmetic.
The result is exact, except around colours so saturated that the RGB was clipped.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

BLOCK = 1024
PROGRAMS_AN_IMAGE = 32


def interpolate_chroma(images: list[Tensor], cell_heights: list[int]) -> list[Tensor]:
    """`images` are contiguous uint8, 3 x height x width. Their cells are 2 pixels wide, and 1 or 2 high."""
    if not images:
        return []
    device = images[0].device
    results = [torch.empty_like(image) for image in images]
    rows, cells = [], 0
    for image, result, cell_height in zip(images, results, cell_heights, strict=True):
        _, height, width = image.shape
        rows.append((image.data_ptr(), result.data_ptr(), height, width, cell_height, cells))
        cells += -(-height // cell_height) * -(-width // 2)
    table = torch.tensor(rows).to(device)
    pairs = torch.empty(cells, 2, dtype=torch.int8, device=device)
    for kernel in _recover, _interpolate:
        kernel[PROGRAMS_AN_IMAGE, len(images)](table, pairs, table.shape[1], BLOCK)
    return results


@triton.jit
def _layout(row: tl.tensor) -> tuple[tl.tensor, ...]:
    """An image's size in pixels, the height of its cells, and its size in cells."""
    height = tl.load(row + 2).to(tl.int32)
    width = tl.load(row + 3).to(tl.int32)
    cell_height = tl.load(row + 4).to(tl.int32)
    return height, width, cell_height, tl.cdiv(height, cell_height), tl.cdiv(width, 2)


@triton.jit
def _load_rgb(pixel: tl.tensor, area: tl.tensor) -> tuple[tl.tensor, ...]:
    return tl.load(pixel).to(tl.float32), tl.load(pixel + area).to(tl.float32), tl.load(pixel + 2 * area).to(tl.float32)


@triton.jit
def _unclipped(level: tl.tensor) -> tl.tensor:
    return ((level > 0) & (level < 255)).to(tl.float32)


@triton.jit
def _rounded(value: tl.tensor) -> tl.tensor:
    return tl.floor(value + 0.5)


@triton.jit
def _chroma(red: tl.tensor, green: tl.tensor, blue: tl.tensor) -> tuple[tl.tensor, ...]:
    """Cb and Cr about zero, by the JFIF standard."""
    return -0.168736 * red - 0.331264 * green + 0.5 * blue, 0.5 * red - 0.418688 * green - 0.081312 * blue


@triton.jit
def _above_luma(cb: tl.tensor, cr: tl.tensor) -> tuple[tl.tensor, ...]:
    """R - Y, G - Y and B - Y, by the JFIF standard."""
    return _rounded(1.402 * cr), _rounded(-0.344136 * cb - 0.714136 * cr), _rounded(1.772 * cb)


@triton.jit
def _recover(table: tl.tensor, pairs: tl.tensor, columns: tl.constexpr, block: tl.constexpr) -> None:
    row = table + tl.program_id(1) * columns
    source = tl.load(row).to(tl.pointer_type(tl.uint8))
    own_pairs = pairs + 2 * tl.load(row + 5)
    height, width, cell_height, cells_down, cells_across = _layout(row)
    cells = cells_down * cells_across
    for start in range(tl.program_id(0) * block, cells, tl.num_programs(0) * block):
        cell = start + tl.arange(0, block)
        zero = tl.zeros([block], tl.float32)
        cb, cr, weights = zero, zero, zero
        for corner in tl.static_range(4):
            y = tl.minimum(cell // cells_across * cell_height + corner // 2 * (cell_height - 1), height - 1)
            x = tl.minimum(cell % cells_across * 2 + corner % 2, width - 1)
            red, green, blue = _load_rgb(source + y * width + x, height * width)
            # A clipped channel misleads, so a pixel with fewer of them outweighs the rest.
            weight = tl.exp2(8 * (_unclipped(red) + _unclipped(green) + _unclipped(blue)))
            pixel_cb, pixel_cr = _chroma(red, green, blue)
            cb += weight * pixel_cb
            cr += weight * pixel_cr
            weights += weight
        tl.store(own_pairs + 2 * cell, tl.minimum(_rounded(cb / weights), 127.0).to(tl.int8), cell < cells)
        tl.store(own_pairs + 2 * cell + 1, tl.minimum(_rounded(cr / weights), 127.0).to(tl.int8), cell < cells)


@triton.jit
def _neighbour(cell: tl.tensor, position: tl.tensor, cells: tl.tensor) -> tl.tensor:
    """Along one axis, the next nearest cell to a pixel."""
    return tl.minimum(tl.maximum(cell + 2 * (position % 2) - 1, 0), cells - 1)


@triton.jit
def _blend(own: tl.tensor, across: tl.tensor, down: tl.tensor, bias: tl.tensor) -> tl.tensor:
    """Three parts of a pixel's own cell to one of the next, along both axes."""
    beside = tl.load(own + across).to(tl.int32) + tl.load(own + down).to(tl.int32)
    total = 9 * tl.load(own).to(tl.int32) + 3 * beside + tl.load(own + across + down).to(tl.int32)
    return ((total + bias) >> 4).to(tl.float32)


@triton.jit
def _before_clipping(level: tl.tensor, estimate: tl.tensor) -> tl.tensor:
    return tl.where(level == 255, tl.maximum(estimate, level), tl.where(level == 0, tl.minimum(estimate, level), level))


@triton.jit
def _store_level(target: tl.tensor, level: tl.tensor, wanted: tl.tensor) -> None:
    tl.store(target, tl.minimum(tl.maximum(level, 0.0), 255.0).to(tl.uint8), wanted)


@triton.jit
def _interpolate(table: tl.tensor, pairs: tl.tensor, columns: tl.constexpr, block: tl.constexpr) -> None:
    row = table + tl.program_id(1) * columns
    source = tl.load(row).to(tl.pointer_type(tl.uint8))
    result = tl.load(row + 1).to(tl.pointer_type(tl.uint8))
    own_pairs = pairs + 2 * tl.load(row + 5)
    height, width, cell_height, cells_down, cells_across = _layout(row)
    area = height * width
    for start in range(tl.program_id(0) * block, area, tl.num_programs(0) * block):
        wanted = start + tl.arange(0, block) < area
        pixel = tl.minimum(start + tl.arange(0, block), area - 1)
        y, x = pixel // width, pixel % width
        cell_y, cell_x = y // cell_height, x // 2
        own = own_pairs + 2 * (cell_y * cells_across + cell_x)
        across = 2 * (_neighbour(cell_x, x, cells_across) - cell_x)
        down = 2 * (_neighbour(cell_y, y, cells_down) - cell_y) * cells_across * (cell_height - 1)
        # libjpeg rounds odd and even columns differently, so as to add no bias overall.
        bias = tl.where(cell_height == 2, 8 - x % 2, 4 + 4 * (x % 2))
        new_red, new_green, new_blue = _above_luma(_blend(own, across, down, bias), _blend(own + 1, across, down, bias))

        red, green, blue = _load_rgb(source + pixel, area)
        cb, cr = _chroma(red, green, blue)
        intact = _unclipped(red) + _unclipped(green) + _unclipped(blue)
        cb = tl.where(intact == 3, _rounded(cb), tl.load(own).to(tl.float32))
        cr = tl.where(intact == 3, _rounded(cr), tl.load(own + 1).to(tl.float32))
        old_red, old_green, old_blue = _above_luma(cb, cr)
        # Any channel that was not clipped gives the luma, and so how far out of range the others were.
        total = _unclipped(red) * (red - old_red) + _unclipped(green) * (green - old_green)
        total += _unclipped(blue) * (blue - old_blue)
        luma = tl.where(intact > 0, _rounded(total / tl.maximum(intact, 1.0)), green - old_green)
        _store_level(result + pixel, _before_clipping(red, luma + old_red) - old_red + new_red, wanted)
        _store_level(result + pixel + area, _before_clipping(green, luma + old_green) - old_green + new_green, wanted)
        _store_level(result + pixel + 2 * area, _before_clipping(blue, luma + old_blue) - old_blue + new_blue, wanted)
