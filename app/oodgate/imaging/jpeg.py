"""What Pillow does not tell about a JPEG: how it is coded, and so which decoders can take it."""

import re
from collections.abc import Iterator
from typing import Literal

from PIL.JpegImagePlugin import JpegImageFile

from oodgate.imaging.colour import srgb_transform

Subsampling = Literal["4:4:4", "4:2:2", "4:2:0"]

END_MARKER = b"\xff\xd9"
_START_OF_SCAN = 0xDA
_SEQUENTIAL_HUFFMAN = 0xC0, 0xC1
_SEGMENT = re.compile(rb"\xff([\xc0-\xcf\xda-\xfe])(..)", re.DOTALL)  # a marker that has a length
# How many luma samples there are across and down for each chroma sample.
_SUBSAMPLINGS: dict[tuple[int, int], Subsampling] = {(1, 1): "4:4:4", (2, 1): "4:2:2", (2, 2): "4:2:0"}
# Outside these, a GPU's JPEG engine hands the file to slow software, or libjpeg stops interpolating chroma.
_PLAIN_SIDES = range(16, 16_385)
_MOST_PLAIN_PIXELS = 64_000_000


def plain_subsampling(jpeg: JpegImageFile, data: bytes) -> Subsampling | None:
    """The chroma layout, if this is the ordinary kind of sRGB JPEG that a GPU decodes quickly. Grey counts as 4:4:4."""
    width, height = jpeg.size
    if width not in _PLAIN_SIDES or height not in _PLAIN_SIDES or width * height > _MOST_PLAIN_PIXELS:
        return None
    if jpeg.format != "JPEG" or jpeg.mode not in ("L", "RGB") or not _is_one_sequential_scan(data, len(jpeg.layer)):
        return None
    if srgb_transform(jpeg.info.get("icc_profile"), jpeg.mode):
        return None
    names = bytes(component[0] for component in jpeg.layer)
    luma, *chroma = (component[1:3] for component in jpeg.layer)
    if not chroma:
        return "4:4:4"
    stored_as_rgb = jpeg.info.get("adobe_transform") == 0 or names == b"RGB"
    return None if stored_as_rgb or chroma != [(1, 1), (1, 1)] else _SUBSAMPLINGS.get(luma)


def _is_one_sequential_scan(data: bytes, components: int) -> bool:
    sequential = False
    for marker, payload in _segments(data):
        sequential |= marker in _SEQUENTIAL_HUFFMAN
        if marker == _START_OF_SCAN:
            return sequential and payload[:1] == bytes([components])
    return False


def _segments(data: bytes) -> Iterator[tuple[int, memoryview]]:
    """Each segment's marker and payload. Coded image data, which holds no such marker, is passed over."""
    position = 0
    while match := _SEGMENT.search(data, position):
        position = match.end() + max(int.from_bytes(match[2]) - 2, 0)
        yield match[1][0], memoryview(data)[match.end() : position]
