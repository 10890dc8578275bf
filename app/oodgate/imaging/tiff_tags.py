"""The numeric tags of a TIFF file's first image. EXIF is laid out the same way."""

import struct
from collections.abc import Iterable

from PIL.ExifTags import Base as Tag

_MOST_ENTRIES = 4096
_INTEGER_TYPES = {1: "B", 3: "H", 4: "I", 8: "H", 9: "I", 16: "Q"}  # a negative size reads as huge, and is refused


def read_tags(data: bytes, wanted: Iterable[Tag]) -> dict[Tag, int]:
    """The first value of each wanted tag that is there, or 0 for one that is no integer.

    Raises struct.error or OverflowError if the data ends too soon.
    """
    order = "<" if data.startswith(b"II") else ">"
    big = b"+" in data[2:4]
    pointer = struct.Struct(order + ("Q" if big else "I"))
    counter = struct.Struct(order + ("Q" if big else "H"))
    entry = struct.Struct(order + ("HHQ" if big else "HHI"))

    (directory,) = pointer.unpack_from(data, pointer.size)
    (entries,) = counter.unpack_from(data, directory)
    numbers, tags = set(wanted), {}
    for index in range(min(entries, _MOST_ENTRIES)):
        position = directory + counter.size + index * (entry.size + pointer.size)
        number, value_type, count = entry.unpack_from(data, position)
        if number not in numbers:
            continue
        numbers.remove(number)  # libtiff and tifffile take the first of two as well
        code = _INTEGER_TYPES.get(value_type)
        position += entry.size
        if code and count * struct.calcsize(order + code) > pointer.size:  # too long for the entry itself
            (position,) = pointer.unpack_from(data, position)
        tags[Tag(number)] = struct.unpack_from(order + code, data, position)[0] if code else 0
    return tags
