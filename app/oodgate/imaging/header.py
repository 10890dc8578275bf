"""What can be learnt of an image, and refused, without decoding it or setting aside any memory for it."""

import functools
import struct
from collections.abc import Callable

import msgspec

from oodgate.errors import Code, RefusalError
from oodgate.imaging import sizes
from oodgate.imaging.formats import damaged, format_of, truncated
from oodgate.imaging.jpeg import Jpeg, Subsampling

MAX_BYTES = 64 * 2**20
MAX_PIXELS = 128_000_000
MAX_SIDE = 65_535  # Pillow spends a pointer on each row, so a thin image costs far more than its pixels
LARGE_PIXELS = 25_000_000  # such an image can take seconds to decode

_DECODE_BYTES_A_PIXEL = 16  # Pillow keeps 4, and WebP, turning and compositing each make copies
_SAMPLE_BYTES_A_PIXEL = 8  # 16-bit RGBA. A TIFF with more counts as having more pixels.
_SIZE_READERS: dict[str, Callable[[bytes], sizes.Size]] = {
    "PNG": sizes.png_size,
    "GIF": sizes.gif_size,
    "BMP": sizes.bmp_size,
    "WEBP": sizes.webp_size,
    "AVIF": functools.partial(sizes.heif_size, kind="AVIF"),
    "HEIF": functools.partial(sizes.heif_size, kind="HEIF"),
}


class Header(msgspec.Struct, frozen=True, array_like=True):
    width: int  # as stored, before any turn
    height: int
    plain_jpeg: Subsampling | None = None  # set for the kinds of JPEG that a GPU can decode
    sample_bytes: int = 0  # for TIFF

    @property
    def pixels(self) -> int:
        """As the limits count them."""
        return max(self.width * self.height, self.sample_bytes // _SAMPLE_BYTES_A_PIXEL)

    @property
    def decode_bytes(self) -> int:
        """The most memory that decoding should take."""
        return _DECODE_BYTES_A_PIXEL * self.pixels

    @property
    def large(self) -> bool:
        return self.pixels > LARGE_PIXELS


def read_header(data: bytes, max_pixels: int = MAX_PIXELS) -> Header:
    header = declared_header(data)
    if header.pixels > max_pixels or max(header.width, header.height) > MAX_SIDE:
        unpacked = f", with {header.sample_bytes:,} bytes of samples" if header.sample_bytes else ""
        raise RefusalError(
            Code.TOO_MANY_PIXELS,
            f"The image is {header.width}x{header.height}{unpacked}; "
            f"the limits are {max_pixels:,} pixels and {MAX_SIDE:,} a side.",
        )
    return header


def declared_header(data: bytes) -> Header:
    """Returns the header without holding it against any limit."""
    kind = format_of(data)
    try:
        if kind == "JPEG":
            jpeg = Jpeg.read(data)
            header = Header(jpeg.width, jpeg.height, jpeg.plain_subsampling())
        elif kind == "TIFF":
            size, sample_bytes = sizes.tiff_size(data)
            header = Header(*size, sample_bytes=sample_bytes)
        else:
            header = Header(*_SIZE_READERS[kind](data))
    except (struct.error, OverflowError) as error:
        raise truncated(kind) from error
    if min(header.width, header.height) < 1:
        raise damaged(kind, "it declares no pixels")
    return header
