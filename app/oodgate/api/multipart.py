"""The parts of a multipart form, in memory: Starlette's parser would spool large images to disk."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from multipart import MultipartError, MultipartSegment, PushMultipartParser, parse_options_header

from oodgate.errors import Code, RefusalError

_FIRST_BOUNDARY = re.compile(rb"(?:\r\n)?--([ -~]{1,200})\r\ncontent-", re.IGNORECASE)


class Part(NamedTuple):
    name: str
    is_file: bool
    content: bytes


class _Parser(PushMultipartParser):  # type: ignore[misc]
    def _create_segment(self, headerlist: list[tuple[str, str]]) -> MultipartSegment:
        """Takes a part with any disposition or none, as firmware and multipart/mixed send them."""
        return MultipartSegment(headerlist)


def starts_with_a_boundary(body: bytes) -> bool:
    return _FIRST_BOUNDARY.match(body) is not None


def parts_of(chunks: list[bytes], content_type: str) -> Iterator[Part]:
    """The body's own first line gives the boundary, since a caller who sets the content type by hand loses it."""
    first_line = _FIRST_BOUNDARY.match(chunks[0])
    try:
        boundary = first_line[1] if first_line else parse_options_header(content_type)[1].get("boundary", "")
        with _Parser(boundary, header_charset="latin-1") as parser:  # in which any file name can be read
            pieces: list[bytes] = []
            for event in (event for chunk in chunks if not parser.closed for event in parser.parse(chunk)):
                if isinstance(event, MultipartSegment):
                    segment, pieces = event, []
                elif event is None:
                    yield Part(segment.name or "", segment.filename is not None, b"".join(pieces))
                else:
                    pieces.append(event)
    except MultipartError as error:
        raise RefusalError(Code.INVALID_MULTIPART, f"The multipart body cannot be read: {error}") from error
