"""What uvicorn's HTTP protocol lacks: limits on headers, silence and connections, and a way to decline an upgrade."""

import asyncio
import resource
from collections import OrderedDict
from typing import ClassVar

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from oodgate.api.joined_writes import JoinedWrites

_MOST_HEADER_BYTES = 64 * 1024
_LONG_READ_BYTES = 200_000
_MOST_CONNECTIONS = 20_000
_SPARE_DESCRIPTORS = 100
_SLOWEST_READER_BYTES_A_SECOND = 100_000


class Protocol(HttpToolsProtocol):
    """One instance for each connection. Call `configure` first."""

    _timeout: ClassVar[float]
    _most_connections: ClassVar[int]
    # The connections that wait for their caller and not for us, with the longest silent first.
    _waiting: ClassVar[OrderedDict[Protocol, None]] = OrderedDict()

    _read_timer: asyncio.TimerHandle | None = None
    _write_timer: asyncio.TimerHandle | None = None
    _framing_bytes = 0  # headers, chunk sizes and trailers, less what the body's own bytes have paid for
    _declining_upgrade = False
    _headers_are_new = False  # they began in this read, and have not ended

    @classmethod
    def configure(cls, timeout: float) -> None:
        """`timeout` is for how long a caller may keep us waiting in the middle of a request."""
        descriptors, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        cls._timeout = timeout
        cls._most_connections = min(descriptors - _SPARE_DESCRIPTORS, _MOST_CONNECTIONS)

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._waiting[self] = None
        self._close_after(self._timeout)
        if len(self.connections) > self._most_connections:
            longest_silent, _ = self._waiting.popitem(last=False)
            longest_silent.transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        self._waiting.pop(self, None)
        self._close_after(None)
        if self._write_timer:
            self._write_timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes | memoryview) -> None:
        self._unset_keepalive_if_required()
        if self in self._waiting:
            self._waiting.move_to_end(self)
        self._framing_bytes += len(data)
        try:
            self._parse(data)
        except httptools.HttpParserError:
            self.send_400_response("The request is not valid HTTP, or its headers are too large.")
            return
        self._framing_bytes = max(self._framing_bytes, 0)
        if self._framing_bytes > _MOST_HEADER_BYTES:
            self.send_400_response("The request's headers, trailers or chunk framing are too large.")
        cycle = self.cycle
        if len(data) >= _LONG_READ_BYTES and cycle and cycle.body and cycle.more_body and not cycle.response_complete:
            self.flow.pause_reading()  # until the route has taken this piece, which is cheaper than joining the next
        if self._headers_are_new:  # most come whole, and so need no timer
            self._headers_are_new = False
            self._close_after(self._timeout)

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._headers_are_new = True

    def on_headers_complete(self) -> None:
        self._declining_upgrade = self.parser.should_upgrade()
        if self._declining_upgrade:
            return
        if len(self.url) + sum(len(name) + len(value) for name, value in self.headers) > _MOST_HEADER_BYTES:
            raise ValueError("They all came in one read, so the count of framing bytes has not seen them yet.")
        super().on_headers_complete()
        if self.scope["method"] == "POST":
            self.cycle.transport = JoinedWrites(self.transport)  # type: ignore[assignment]
        self._headers_are_new = False
        self._close_after(None)  # the route times the upload

    def on_body(self, body: bytes) -> None:
        self._framing_bytes -= 2 * len(body)  # once for itself, and once for the chunk framing around it
        cycle = self.cycle
        if cycle.response_complete:
            return
        if not cycle.body:  # uvicorn would copy it twice, and stop reading although the route is about to take it
            cycle.body = body  # type: ignore[assignment]
            cycle.message_event.set()
            return
        if isinstance(cycle.body, bytes):
            cycle.body = bytearray(cycle.body)
        super().on_body(body)

    def on_message_complete(self) -> None:
        if self._declining_upgrade:
            return
        super().on_message_complete()
        self._framing_bytes = 0
        if self.cycle.response_complete:  # it was refused early, and its body has cancelled uvicorn's own timer
            self._close_after(self.timeout_keep_alive)
        else:
            self._waiting.pop(self, None)

    def on_response_complete(self) -> None:
        super().on_response_complete()
        if self.cycle.response_complete:
            self._waiting[self] = None
            if self.cycle.more_body:  # let the caller finish sending, or many clients never see the reply
                self._close_after(self._timeout)

    def pause_writing(self) -> None:
        """Drops a caller who does not take a long reply, which would otherwise stay in memory for ever."""
        super().pause_writing()
        seconds = self._timeout + self.transport.get_write_buffer_size() / _SLOWEST_READER_BYTES_A_SECOND
        self._write_timer = self.loop.call_later(seconds, self.transport.abort)

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._write_timer:
            self._write_timer.cancel()

    def _parse(self, data: bytes | memoryview) -> None:
        """Java and `curl --http2` offer to upgrade to HTTP/2, and send their body without waiting for the answer.

        The parser stops at such an offer. So the request is read again without it, by a new parser.
        """
        while True:
            try:
                self.parser.feed_data(data)
                return
            except httptools.HttpParserUpgrade as upgrade:
                method, version = self.parser.get_method(), self.parser.get_http_version().encode()
                fields = [b"%b: %b\r\n" % field for field in self.headers if field[0] != b"upgrade"]
                if len(fields) == len(self.headers):
                    raise httptools.HttpParserError("CONNECT is not supported.") from upgrade
                request_line = b"%b %b HTTP/%b\r\n" % (method, self.url, version)
                data = b"".join([request_line, *fields, b"\r\n", data[upgrade.args[0] :]])
                self.parser = httptools.HttpRequestParser(self)

    def _close_after(self, seconds: float | None) -> None:
        if self._read_timer:
            self._read_timer.cancel()
        self._read_timer = None if seconds is None else self.loop.call_later(seconds, self.transport.close)
