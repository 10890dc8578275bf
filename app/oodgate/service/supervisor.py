"""The listening socket, the signals, and the state that ties the engine and the fronts together."""

import asyncio
import contextlib
import resource
import signal
import socket
import time

from oodgate.bundle.reader import Bundle
from oodgate.errors import OodgateError
from oodgate.messages.control import HEARTBEAT_SECONDS, ServiceState
from oodgate.monitoring.logs import log, start_logging
from oodgate.processes import usable_cores
from oodgate.service.engines import Engines
from oodgate.service.fronts import Fronts, front_count
from oodgate.service.workspace import Workspace
from oodgate.settings import Settings


def serve(settings: Settings) -> None:
    start_logging()
    Bundle.open(settings.bundle, verify=False)  # a wrong path should not cost the seconds that an engine takes to start
    for folder in filter(None, (settings.capture_dir, settings.sample_dir)):
        folder.mkdir(parents=True, exist_ok=True)
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))  # each waiting caller holds one
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    with (
        socket.create_server((settings.host, settings.port), family=family, backlog=4096) as listener,
        contextlib.closing(Workspace()) as workspace,
    ):
        log("listening", host=settings.host, port=listener.getsockname()[1])
        try:
            asyncio.run(Supervisor(settings, listener, workspace).run())
        except* OodgateError as errors:
            raise _first(errors) from None


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


class Supervisor:
    def __init__(self, settings: Settings, listener: socket.socket, workspace: Workspace) -> None:
        self._settings, self._listener, self._workspace = settings, listener, workspace
        self._engines = Engines(settings, workspace, self._publish)
        self._fronts = Fronts(settings, listener, workspace, self._publish)
        self._front_keepers: list[asyncio.Task[None]] = []
        self._grace: float | None = None
        self._started = time.time()
        self._stopping = asyncio.Event()
        self._tasks = asyncio.TaskGroup()

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGHUP, self._engines.reload)
        loop.add_signal_handler(signal.SIGTERM, self._stop, self._settings.grace)
        loop.add_signal_handler(signal.SIGINT, self._stop, 0)
        async with self._tasks:
            chores = self._tasks.create_task(self._engines.run()), self._tasks.create_task(self._watch_workspace())
            self._publish()
            await self._stopping.wait()
            await asyncio.wait(self._front_keepers, timeout=self._settings.drain_seconds)
            for task in *chores, *self._front_keepers:
                task.cancel()
        log("stopped")

    def _stop(self, grace: float) -> None:
        if self._grace is None:
            self._grace = grace if self._engines.current else 0
            log("draining", grace=self._grace)
            self._listener.close()  # the fronts have their own copies, and callers must be refused once those close
            self._publish()
            self._stopping.set()

    def _publish(self) -> None:
        engine = self._engines.current
        wanted = self._settings.fronts or front_count(
            str(engine.runtime["device"]) if engine else "cpu", usable_cores()
        )
        while self._grace is None and len(self._front_keepers) < wanted:
            self._front_keepers.append(self._tasks.create_task(self._fronts.keep_one()))
        self._fronts.tell(self._state())

    def _state(self) -> ServiceState:
        engines = self._engines
        restarts = {"engine": engines.restarts, "front": self._fronts.restarts}
        fronts = len(self._front_keepers)
        return ServiceState(
            engines.current, engines.retiring, self._grace, fronts, restarts, engines.reloads, self._started
        )

    async def _watch_workspace(self) -> None:
        """Without their files the processes cannot reach each other, so all of them start again in a new folder."""
        while self._grace is None:
            if not (self._workspace.metrics.exists() and self._engines.files_intact and self._fronts.files_intact):
                log("workspace_lost", "error", folder=self._workspace.folder)
                self._fronts.replace(self._state())
                self._engines.replace()
                self._workspace.renew()
            await asyncio.sleep(HEARTBEAT_SECONDS)
