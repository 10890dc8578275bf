"""A child process and the line-by-line conversation with it."""

import asyncio
import math
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from oodgate.messages.control import HEARTBEAT_SECONDS
from oodgate.processes import spawn


@dataclass(eq=False)
class Child:
    process: subprocess.Popen[bytes]
    _reader: asyncio.StreamReader
    _writer: asyncio.StreamWriter

    @classmethod
    async def start(cls, module: str, *arguments: str, env: Mapping[str, str], keep_fds: Sequence[int] = ()) -> Child:
        process, socket = spawn(module, *arguments, keep_fds=keep_fds, env=env)
        return cls(process, *await asyncio.open_connection(sock=socket))

    def tell(self, line: bytes) -> None:
        if not self._writer.is_closing():
            self._writer.write(line + b"\n")

    async def listen(self, seconds: float) -> bytes:
        """The next line. Empty if the child has died, or stays silent for so long.

        The time is counted in short waits, so that a pause of the whole service uses up only one of them.
        """
        for _ in range(math.ceil(seconds / HEARTBEAT_SECONDS)):
            try:
                async with asyncio.timeout(HEARTBEAT_SECONDS):
                    return await self._reader.readline()
            except TimeoutError:
                continue
            except ConnectionError:
                break
        return b""

    def kill(self) -> None:
        self.process.kill()
        self._writer.close()

    async def reap(self) -> int:
        self.kill()
        return await asyncio.to_thread(self.process.wait)
