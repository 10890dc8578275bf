"""A front process: serves HTTP on the supervisor's socket, and follows what the supervisor says."""

import asyncio
import contextlib
import gc
import math
import os
import shutil
import socket
import sys
from collections.abc import Iterator
from pathlib import Path

import msgspec
import uvicorn
import uvloop

from oodgate.api.app import create_app
from oodgate.api.front import Front
from oodgate.api.operations import report_queue
from oodgate.api.protocol import limited_protocol
from oodgate.logs import forward_library_logs
from oodgate.processes import join_parent
from oodgate.settings import Settings
from oodgate.wire import ServiceState


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # they are the supervisor's to act on


async def main(listener: socket.socket, folder: Path) -> None:
    forward_library_logs()
    supervisor, to_supervisor = await asyncio.open_connection(sock=join_parent())
    settings = Settings.model_validate_json(await _next_line(supervisor, folder))
    front = Front(settings, folder)
    server = _Server(
        uvicorn.Config(
            create_app(front),
            http=limited_protocol(settings.timeout + 1),  # a second later than the route's own, politer, time-out
            ws="none",
            lifespan="off",
            backlog=4096,
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=settings.keep_alive,
            timeout_graceful_shutdown=math.ceil(settings.timeout) + 1,
        )
    )

    async def follow_once() -> None:
        front.follow(state := msgspec.json.decode(await _next_line(supervisor, folder), type=ServiceState))
        if state.grace is not None:
            # A lame duck still serves, but closes each connection after a reply, so none is cut in mid-request.
            server.config.timeout_lame_duck, server.should_exit = math.ceil(state.grace), True

    async def follow() -> None:
        while True:
            await follow_once()

    async def report() -> None:
        while True:
            report_queue(front)
            await asyncio.sleep(0.25)

    to_supervisor.write(b"\n")
    await follow_once()  # a replacement must know of the engine before it takes a request
    gc.freeze()
    async with asyncio.TaskGroup() as tasks:
        chores = tasks.create_task(follow()), tasks.create_task(report())
        await server.serve([listener])
        for chore in chores:
            chore.cancel()


async def _next_line(supervisor: asyncio.StreamReader, folder: Path) -> bytes:
    with contextlib.suppress(ConnectionError):
        if line := await supervisor.readline():
            return line
    shutil.rmtree(folder, ignore_errors=True)  # the supervisor was killed, and could not
    os._exit(1)


if __name__ == "__main__":
    uvloop.run(main(socket.socket(fileno=int(sys.argv[1])), Path(sys.argv[2])))
