"""From samples of more than 8 bits to 8, which needs to know the value that means white."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from oodgate.errors import Code, RefusalError

Samples = NDArray[Any]  # height x width x channels

_WIDEST_SENSOR_BITS = 14
_SIXTEEN_BIT_WHITE = 2**16 - 1
_BLOCK_SAMPLES = 2**16


def white_level(colours: Samples, *, declared_bits: int | None, fitted_bits: int | None) -> float:
    """The depth that the file declares comes first, then the bundle's. With neither, the samples must show theirs."""
    low, high = colours.min(), colours.max()
    bits = declared_bits or fitted_bits
    white = 1.0 if colours.dtype.kind == "f" else 2 ** (bits or 16) - 1
    if not (low >= 0 and high <= white):
        raise RefusalError(
            Code.UNSUPPORTED_FORMAT,
            f"The samples run from {low:g} to {high:g}, outside 0 to {white:g}, so black and white are unknown. "
            + ("Save the image with 8 bits a sample." if bits else "Save the image with 8 or 16 bits a sample."),
        )
    if white == _SIXTEEN_BIT_WHITE and not bits and high < 2**_WIDEST_SENSOR_BITS and not is_widened(colours):
        needed = max(8, int(high).bit_length())
        raise RefusalError(
            Code.UNSUPPORTED_FORMAT,
            f"No sample is above {high}, so this may be {needed + needed % 2}-bit data in a 16-bit file, which would "
            "be taken for nearly black. Save it with its depth declared, or fit the bundle with --bit-depth "
            "(16, if the image really is this dark).",
        )
    return white


def is_widened(colours: Samples) -> bool:
    """Whether the samples were plainly scaled up to 16 bits from fewer, so that small values really mean dark."""
    low_bits_unused = not np.bitwise_or.reduce(colours, axis=None) & 0b11
    return low_bits_unused or not (colours % 257).any()


def to_eight_bits(samples: Samples, white: float, *, plain_grey: bool) -> NDArray[np.uint8]:
    """Plain grey and floats are rounded, and the rest is cut to its top bits. Thresholds have been set on just that."""
    rounded = plain_grey or samples.dtype.kind == "f"
    levels = np.empty(samples.shape, np.uint8)
    if not rounded and white >= 255:
        return np.right_shift(samples, int(white).bit_length() - 8, out=levels, casting="unsafe")
    scale, offset = (255 / white, 0.5) if rounded else (256 / (white + 1), 0)
    rows = max(1, _BLOCK_SAMPLES // samples[0].size)  # a block at a time, so that its floats stay in the cache
    for top in range(0, len(samples), rows):
        levels[top : top + rows] = (samples[top : top + rows] * np.float32(scale) + offset).clip(0, 255)
    return levels
