"""The structure of a JPEG file: its size, how it is coded, and so which decoders can take it."""

import re
import struct
from collections.abc import Iterator
from typing import Literal, NamedTuple

from PIL.ExifTags import Base as Tag

from oodgate.imaging.colour import srgb_transform
from oodgate.imaging.formats import damaged, truncated, unsupported
from oodgate.imaging.tiff_tags import read_tags

Subsampling = Literal["4:4:4", "4:2:2", "4:2:0"]

END_MARKER = b"\xff\xd9"
_SCAN, _APP1, _APP2, _ADOBE = 0xDA, 0xE1, 0xE2, 0xEE
_NOTES = {_APP1, _APP2, _ADOBE}
# The marker of a frame's header says how the image is coded.
_SEQUENTIAL, _PROGRESSIVE, _ARITHMETIC, _LOSSLESS = (0xC0, 0xC1), 0xC2, (0xC9, 0xCA), 0xC3
_READABLE_FRAMES = {*_SEQUENTIAL, _PROGRESSIVE, *_ARITHMETIC, _LOSSLESS}
_OTHER_FRAMES = {
    **dict.fromkeys((0xC5, 0xC6, 0xC7, 0xCD, 0xCE, 0xCF), "a hierarchical JPEG"),
    0xCB: "an arithmetic-coded lossless JPEG",
    0xF7: "a JPEG-LS image",
}
_SEGMENT = re.compile(rb"\xff[\xc0-\xcf\xda-\xfe]..", re.DOTALL)  # a marker that has a length
_MOST_SEGMENTS, _MOST_JUNK_BYTES = 2000, 2**16
_TURNED_IN_XMP = re.compile(rb'tiff:Orientation(="|>)[2-8]')

# By the luma's sampling factors, which are a hexadecimal digit for each axis.
_SUBSAMPLINGS: dict[int, Subsampling] = {0x11: "4:4:4", 0x21: "4:2:2", 0x22: "4:2:0"}
# Outside these, a GPU's JPEG engine hands the file to slow software, or libjpeg stops interpolating chroma.
_PLAIN_SIDES = range(16, 16_385)


class Jpeg(NamedTuple):
    data: bytes
    coding: int
    width: int
    height: int
    components: bytes  # three bytes each: a name, sampling factors and a table
    notes: list[tuple[int, memoryview]]  # the marker and payload of each segment that bears on turn or colour
    scan_header: memoryview  # of the first scan
    scan_start: int

    @classmethod
    def read(cls, data: bytes) -> Jpeg:
        frame, notes, end = None, [], 0
        for marker, payload, end in _segments(data, junk_bytes=_MOST_JUNK_BYTES):
            if marker in _NOTES:
                notes.append((marker, payload))
            elif marker in _OTHER_FRAMES:
                raise unsupported(_OTHER_FRAMES[marker])
            elif marker in _READABLE_FRAMES and frame is None:
                frame = marker, payload
            elif marker == _SCAN and frame:
                coding, fields = frame
                bits, height, width = struct.unpack_from(">BHH", fields)
                if bits != 8:
                    raise unsupported(f"a {bits}-bit JPEG")
                return cls(data, coding, width, height, bytes(fields[6:]), notes, payload, end)
        if end > len(data) - _MOST_JUNK_BYTES:
            raise truncated("JPEG")
        raise damaged("JPEG", "no image follows the header")

    @property
    def lossless(self) -> bool:
        return self.coding == _LOSSLESS

    @property
    def has_end_marker(self) -> bool:
        return self.data.rfind(END_MARKER, self.scan_start) >= 0  # searching from the scan skips a thumbnail's

    def has_every_scan(self) -> bool:
        """Whether the scans that are begun would give all 64 coefficients of every component their last bit."""
        finished = 0
        for marker, payload, _ in _segments(self.data, junk_bytes=len(self.data)):
            if marker == _SCAN and len(payload) > 4:
                first, last, bits = payload[-3:]
                if self.lossless:
                    finished += 64 * payload[0]
                elif bits & 0xF == 0:
                    finished += (last - first + 1) * payload[0]
        return finished >= 64 * len(self.components) // 3

    def plain_subsampling(self) -> Subsampling | None:
        """The chroma layout, if this is the ordinary kind of JPEG that a GPU decodes quickly. Grey counts as 4:4:4."""
        count = len(self.components) // 3
        one_scan = self.coding in _SEQUENTIAL and count in (1, 3) and self.scan_header[:1] == bytes([count])
        ordinary_size = self.width in _PLAIN_SIDES and self.height in _PLAIN_SIDES
        if not (one_scan and ordinary_size):
            return None
        # GPU decoders accept half a JPEG, so one with no end marker is for the CPU to judge.
        if not self.has_end_marker:
            return None
        if self.notes and not (self._is_upright() and self._is_srgb("L" if count == 1 else "RGB")):
            return None
        if count == 1:
            return "4:4:4"
        adobe_transforms = [payload[6:7] for payload in self._payloads(_ADOBE, b"Adobe")]
        stored_as_rgb = self.components[::3] == b"RGB" or b"\0" in adobe_transforms
        luma, *chroma = self.components[1::3]
        return None if stored_as_rgb or chroma != [0x11, 0x11] else _SUBSAMPLINGS.get(luma)

    def _is_upright(self) -> bool:
        """False also where that is in any doubt."""
        exif = self._payloads(_APP1, b"Exif\0\0")
        try:
            turned = any(read_tags(tags, [Tag.Orientation]).get(Tag.Orientation, 1) != 1 for tags in exif[:1])
        except struct.error, OverflowError:
            return False
        return not turned and not any(map(_TURNED_IN_XMP.search, self._payloads(_APP1, b"http://ns.adobe.com/xap")))

    def _is_srgb(self, mode: str) -> bool:
        pieces = self._payloads(_APP2, b"ICC_PROFILE\0")
        if not pieces:
            return True
        profile = pieces[0][2:]  # after its number and the count of pieces
        # A profile in several pieces, or made of lookup tables, is too slow to try out here.
        return len(pieces) == 1 and b"A2B" not in profile and srgb_transform(profile, mode) is None

    def _payloads(self, marker: int, label: bytes) -> list[bytes]:
        return [
            bytes(payload[len(label) :])
            for found, payload in self.notes
            if found == marker and payload[: len(label)] == label
        ]


def _segments(data: bytes, *, junk_bytes: int) -> Iterator[tuple[int, memoryview, int]]:
    """Each segment's marker, payload and end. So many other bytes, such as coded image data, are passed over in all."""
    position, view = 2, memoryview(data)
    for _ in range(_MOST_SEGMENTS):
        match = _SEGMENT.search(data, position, position + junk_bytes + 4)
        if match is None:
            return
        start, payload_start = match.span()
        junk_bytes -= start - position
        position = start + 2 + max(data[start + 2] << 8 | data[start + 3], 2)  # the length counts its own two bytes
        yield data[start + 1], view[payload_start:position], position
