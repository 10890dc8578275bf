"""The width and height that each format declares, read without any image library.

A library would set aside a canvas, or unpack metadata, before anyone had looked at the size.
These functions raise struct.error where the file ends too soon.
"""

import itertools
import re
import struct

from PIL.ExifTags import Base as Tag

from oodgate.imaging.formats import damaged, truncated, unsupported
from oodgate.imaging.tiff_tags import read_tags

Size = tuple[int, int]

_MOST_GIF_BLOCKS = 20_000
_MOST_BOXES = 64
_MOST_METADATA_BYTES = 2**20
_ITEM_SIZE = re.compile(rb"\0\0\0\x14ispe\0{4}(.{8})", re.DOTALL)
_MOST_ITEM_SIZES = 4096


def png_size(data: bytes) -> Size:
    name, width, height = struct.unpack_from(">4sII", data, 12)
    if name == b"CgBI":
        raise unsupported("a PNG in Apple's CgBI variant")
    if name != b"IHDR":
        raise damaged("PNG", "it does not begin with its header")
    if data.rfind(b"IEND") < 0:
        raise truncated("PNG")
    return width, height


def gif_size(data: bytes) -> Size:
    """The screen, which grows to hold a first frame that overhangs it."""
    width, height, flags = struct.unpack_from("<HHB", data, 6)
    position = 13 + (6 << (flags & 7) if flags & 0x80 else 0)  # past the colour table
    in_extension = False
    for _ in range(_MOST_GIF_BLOCKS):
        (byte,) = struct.unpack_from("B", data, position)
        position += 1
        if in_extension:  # a chain of blocks, each led by its length
            position += byte
            in_extension = byte > 0
        elif byte == ord("!"):
            position += 1
            in_extension = True
        elif byte == ord(","):
            left, top, frame_width, frame_height = struct.unpack_from("<4H", data, position)
            return max(width, left + frame_width), max(height, top + frame_height)
    raise damaged("GIF", "no image follows the header")


def bmp_size(data: bytes) -> Size:
    oldest_header = data[14] == 12
    width, height = struct.unpack_from("<HH" if oldest_header else "<Ii", data, 18)
    return width, abs(height)  # negative means top row first


def webp_size(data: bytes) -> Size:
    length, chunk = struct.unpack_from("<I4x4s", data, 4)
    if length + 8 > len(data):
        raise truncated("WEBP")
    if chunk == b"VP8X":
        width, height = struct.unpack_from("3s3s", data, 24)
        return int.from_bytes(width, "little") + 1, int.from_bytes(height, "little") + 1
    if chunk == b"VP8L":
        (bits,) = struct.unpack_from("<I", data, 21)
        return (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1
    width, height = struct.unpack_from("<HH", data, 26)
    return width & 0x3FFF, height & 0x3FFF


def heif_size(data: bytes, kind: str) -> Size:
    """For AVIF too. It is that of the largest item, since the rest are its tiles and thumbnails."""
    start, metadata = 0, b""
    for _ in range(_MOST_BOXES):
        length, box = int.from_bytes(data[start : start + 4]), data[start + 4 : start + 8]
        if length == 1:
            length = int.from_bytes(data[start + 8 : start + 16])
        if start + length > len(data) and box in (b"meta", b"mdat"):
            raise truncated(kind)
        if box == b"meta":
            metadata = metadata or data[start : start + min(length, _MOST_METADATA_BYTES)]
        start += length
    matches = itertools.islice(_ITEM_SIZE.finditer(metadata), _MOST_ITEM_SIZES)
    sizes = [struct.unpack(">II", match[1]) for match in matches]
    if not sizes:
        raise damaged(kind, "it declares no still image")
    return max(sizes, key=lambda size: size[0] * size[1])


def tiff_size(data: bytes) -> tuple[Size, int]:
    """Also the bytes that its samples take when unpacked, which the size alone does not limit."""
    sample_tags = Tag.SamplesPerPixel, Tag.BitsPerSample, Tag.TileWidth, Tag.TileLength
    tags = read_tags(data, [Tag.ImageWidth, Tag.ImageLength, Tag.NewSubfileType, Tag.DNGVersion, *sample_tags])
    if Tag.DNGVersion in tags:
        raise unsupported("a DNG raw file")
    if data[8:10] == b"CR" or tags.get(Tag.NewSubfileType, 0) & 1:
        raise unsupported("a camera raw file, or a TIFF that begins with a reduced preview")
    width, height = tags.get(Tag.ImageWidth, 0), tags.get(Tag.ImageLength, 0)
    pixels = max(width * height, tags.get(Tag.TileWidth, 0) * tags.get(Tag.TileLength, 0))
    return (width, height), pixels * tags.get(Tag.SamplesPerPixel, 1) * -(-tags.get(Tag.BitsPerSample, 1) // 8)
