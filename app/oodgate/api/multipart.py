"""The parts of a multipart form, in memory: Starlette's parser would spool large images to disk."""

import re
from dataclasses import dataclass, field
from functools import cached_property

from python_multipart import MultipartParser
from python_multipart.multipart import parse_options_header

from oodgate.errors import Code, RefusalError

_FIRST_BOUNDARY = re.compile(rb"(?:\r\n)?--([ -~]{1,200})\r\ncontent-", re.IGNORECASE)


@dataclass
class Part:
    name: str = ""
    is_file: bool = False
    pieces: list[bytes] = field(default_factory=list)

    @cached_property
    def content(self) -> bytes:
        return b"".join(self.pieces)


def is_multipart(body: bytes, content_type: str) -> bool:
    return _FIRST_BOUNDARY.match(body) is not None or content_type.lower().startswith("multipart/")


def parts_of(body: bytes, content_type: str, *, most: int, too_many: RefusalError) -> list[Part]:
    """The body's own first line gives the boundary, since a caller who sets the content type by hand loses it."""
    collector = _Collector(most, too_many)
    callbacks = {name: getattr(collector, name) for name in vars(_Collector) if name.startswith("on_")}
    try:
        first_line = _FIRST_BOUNDARY.match(body)
        boundary = first_line[1] if first_line else parse_options_header(content_type)[1].get(b"boundary")
        if not boundary:
            raise ValueError("it has no boundary")
        MultipartParser(boundary, callbacks).write(body)  # type: ignore[arg-type]
        if not collector.complete:
            raise ValueError("it ends before its closing boundary")
    except ValueError as error:
        raise RefusalError(Code.INVALID_MULTIPART, f"The multipart body cannot be read: {error}") from error
    return collector.parts


class _Collector:
    def __init__(self, most: int, too_many: RefusalError) -> None:
        self.parts: list[Part] = []
        self.complete = False
        self._most, self._too_many = most, too_many
        self._header = self._value = b""

    def on_part_begin(self) -> None:
        if len(self.parts) == self._most:
            raise self._too_many
        self.parts.append(Part())

    def on_header_field(self, data: bytes, start: int, end: int) -> None:
        self._header += data[start:end]

    def on_header_value(self, data: bytes, start: int, end: int) -> None:
        self._value += data[start:end]

    def on_header_end(self) -> None:
        if self._header.lower() == b"content-disposition":
            _, attributes = parse_options_header(self._value)
            self.parts[-1].name = attributes.get(b"name", b"").decode(errors="replace")
            self.parts[-1].is_file = b"filename" in attributes
        self._header = self._value = b""

    def on_part_data(self, data: bytes, start: int, end: int) -> None:
        self.parts[-1].pieces.append(data[start:end])

    def on_end(self) -> None:
        self.complete = True
