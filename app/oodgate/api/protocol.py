"""Limits that uvicorn lacks: on how long a request may take to arrive, and on the size of its headers."""

import asyncio

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

_MAX_HEADER_BYTES = 64 * 1024


def limited_protocol(arrival_seconds: float) -> type[HttpToolsProtocol]:
    class LimitedProtocol(HttpToolsProtocol):
        _closer: asyncio.TimerHandle | None = None
        _header_bytes: int | None = None  # None outside the headers

        def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
            super().connection_made(transport)
            self._close_after(arrival_seconds)

        def connection_lost(self, exc: Exception | None) -> None:
            self._close_after(None)
            super().connection_lost(exc)

        def data_received(self, data: bytes) -> None:
            super().data_received(data)
            if self._header_bytes is not None:
                self._header_bytes += len(data)
                if self._header_bytes > _MAX_HEADER_BYTES and not self.transport.is_closing():
                    self.send_400_response("The request headers are too large.")

        def on_message_begin(self) -> None:
            super().on_message_begin()
            self._header_bytes = 0
            self._close_after(arrival_seconds)

        def on_headers_complete(self) -> None:
            self._header_bytes = None
            super().on_headers_complete()

        def on_message_complete(self) -> None:
            super().on_message_complete()
            # The rest of a body that was refused early has cancelled uvicorn's own keep-alive timer.
            self._close_after(self.timeout_keep_alive if self.cycle.response_complete else None)

        def _close_after(self, seconds: float | None) -> None:
            if self._closer:
                self._closer.cancel()
            self._closer = None if seconds is None else self.loop.call_later(seconds, self.transport.close)

    return LimitedProtocol
