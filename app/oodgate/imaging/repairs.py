"""Mending the small faults that viewers forgive, where all of the image is there."""

import struct
import zlib

import simplejpeg

from oodgate.imaging.formats import truncated
from oodgate.imaging.jpeg import END_MARKER, Jpeg


def with_end_marker(jpeg: Jpeg) -> bytes:
    """Some cameras and capture cards leave the marker off. A file that lacks more than that is refused."""
    if jpeg.has_end_marker:
        return jpeg.data
    ended = jpeg.data + END_MARKER
    if not jpeg.has_every_scan():
        raise truncated("JPEG")
    # Pillow hides libjpeg's warning that the data ran out. The smallest scale reads it all at the least cost.
    smallest = {} if jpeg.lossless else {"min_width": 1, "min_height": 1}
    colours = {1: "GRAY", 4: "CMYK"}.get(len(jpeg.components) // 3, "RGB")
    try:
        simplejpeg.decode_jpeg(ended, colours, strict=True, **smallest)
    except ValueError as error:
        raise truncated("JPEG") from error
    return ended


def without_damaged_notes(png: bytes) -> bytes:
    """Drops each ancillary chunk before the image data whose checksum is wrong, as libpng does."""
    kept, position = bytearray(png[:8]), 8
    while True:
        length, name = struct.unpack_from(">I4s", png, position)
        if name == b"IDAT":
            return png if len(kept) == position else bytes(kept) + png[position:]
        chunk = png[position : position + length + 12]
        if name[:1].isupper() or zlib.crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:]):
            kept += chunk
        position += length + 12
