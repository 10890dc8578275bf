"""A child process and the line-by-line conversation with it."""

import asyncio
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from oodgate.processes import spawn


@dataclass(eq=False)
class Child:
    process: "subprocess.Popen[bytes]"
    _reader: asyncio.StreamReader
    _writer: asyncio.StreamWriter

    @classmethod
    async def start(cls, module: str, *arguments: str, env: Mapping[str, str], keep_fds: Sequence[int] = ()) -> "Child":
        process, socket = spawn(module, *arguments, keep_fds=keep_fds, env=env)
        return cls(process, *await asyncio.open_connection(sock=socket))

    def tell(self, line: bytes) -> None:
        if not self._writer.is_closing():
            self._writer.write(line + b"\n")

    async def listen(self, seconds: float | None = None) -> bytes:
        """The next line. Empty if the child has died, or stays silent for too long."""
        try:
            async with asyncio.timeout(seconds):
                return await self._reader.readline()
        except (TimeoutError, ConnectionError):
            return b""

    def kill(self) -> None:
        self.process.kill()
        self._writer.close()

    async def reap(self) -> int:
        self.kill()
        return await asyncio.to_thread(self.process.wait)
