"""Inflating a compressed request body as it arrives, a little at a time, so that its true size meets the limits."""

import zlib
from collections.abc import Iterator

from oodgate.errors import Code, RefusalError

_ENCODINGS = "gzip", "x-gzip", "deflate"
_EITHER_HEADER = 32 + zlib.MAX_WBITS
_PIECE_BYTES = 2**18
_MOST_MEMBERS = 4096


class Inflater:
    def __init__(self, encoding: str) -> None:
        if encoding not in _ENCODINGS:
            raise RefusalError(Code.UNSUPPORTED_FORMAT, "A body's Content-Encoding may only be gzip or deflate.")
        self._stream = zlib.decompressobj(_EITHER_HEADER)
        self._members = 1

    def pieces(self, chunk: bytes, *, is_last: bool) -> Iterator[bytes]:
        try:
            piece = b""
            while chunk or (piece and not self._stream.eof):
                if self._stream.eof:
                    self._start_a_member()
                piece = self._stream.decompress(chunk, _PIECE_BYTES)
                chunk = self._stream.unused_data if self._stream.eof else self._stream.unconsumed_tail
                yield piece
            if is_last and not self._stream.eof:
                raise zlib.error("it is cut short")
        except zlib.error as error:
            raise RefusalError(Code.BAD_REQUEST, f"The compressed body cannot be read: {error}.") from error

    def _start_a_member(self) -> None:
        self._members += 1
        if self._members > _MOST_MEMBERS:
            raise zlib.error(f"it has more than {_MOST_MEMBERS:,} members")
        self._stream = zlib.decompressobj(_EITHER_HEADER)
