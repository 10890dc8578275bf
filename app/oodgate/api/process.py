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
from oodgate.api.protocol import Protocol
from oodgate.messages.control import ALIVE, HEARTBEAT_SECONDS, ServiceState
from oodgate.messages.shared_files import Region
from oodgate.monitoring import metrics
from oodgate.monitoring.logs import dropped_lines, start_logging
from oodgate.processes import join_parent
from oodgate.settings import Settings


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # they are the supervisor's to act on


async def main(listener: socket.socket, region: Region, inbox: Path) -> None:
    start_logging()
    folder = inbox.parent
    supervisor, to_supervisor = await asyncio.open_connection(sock=join_parent())
    settings = Settings.model_validate_json(await _next_line(supervisor, folder))
    front = Front(settings, str(inbox), region)
    Protocol.configure(settings.timeout)
    server = _Server(
        uvicorn.Config(
            create_app(front),
            http=Protocol,
            ws="none",
            lifespan="off",
            backlog=4096,
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=settings.keep_alive,
        )
    )

    async def follow_once() -> None:
        state = msgspec.json.decode(await _next_line(supervisor, folder), type=ServiceState)
        front.follow(state)
        if state.grace is not None:
            # A lame duck still serves, but closes each connection after a reply, so none is cut in mid-request.
            server.config.timeout_lame_duck, server.should_exit = math.ceil(state.grace), True

    async def follow() -> None:
        while True:
            await follow_once()

    async def report() -> None:
        counted = 0
        while True:
            to_supervisor.write(ALIVE)
            report_queue(front)
            dropped = dropped_lines()
            metrics.LOG_LINES_DROPPED.inc(dropped - counted)
            counted = dropped
            await asyncio.sleep(HEARTBEAT_SECONDS)

    to_supervisor.write(ALIVE)
    await follow_once()  # a replacement must know of the engine before it takes a request
    gc.freeze()
    gc.set_threshold(20_000)  # requests free their own objects, so frequent collections would find nothing
    async with asyncio.TaskGroup() as tasks:
        chores = tasks.create_task(follow()), tasks.create_task(report())
        await server.serve([listener])
        for chore in chores:
            chore.cancel()


async def _next_line(supervisor: asyncio.StreamReader, folder: Path) -> bytes:
    with contextlib.suppress(ConnectionError):
        line = await supervisor.readline()
        if line:
            return line
    shutil.rmtree(folder, ignore_errors=True)  # the supervisor was killed, and could not
    os._exit(1)


if __name__ == "__main__":
    listener, memory, offset = map(int, sys.argv[1:4])
    uvloop.run(main(socket.socket(fileno=listener), Region(memory, offset), Path(sys.argv[4])))
