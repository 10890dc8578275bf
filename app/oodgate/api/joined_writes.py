"""Sending a reply's headers and body in one system call, where uvicorn makes two."""

import asyncio


class JoinedWrites:
    """Stands in for the transport of one reply that is sure to have a body."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._headers: bytes | None = None
        self.close, self.is_closing = transport.close, transport.is_closing

    def write(self, data: bytes) -> None:
        if self._headers is None and not data.startswith(b"HTTP/1.1 100"):
            self._headers = data
        elif self._headers:
            self._transport.writelines((self._headers, data))
            self._headers = b""
        else:
            self._transport.write(data)
