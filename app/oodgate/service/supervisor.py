"""Signals, the listening socket, and the front processes."""

import asyncio
import contextlib
import resource
import signal
import socket
import tempfile
from pathlib import Path

import msgspec
from prometheus_client.multiprocess import mark_process_dead

from oodgate.bundle.reader import Bundle
from oodgate.errors import OodgateError
from oodgate.logs import forward_library_logs, log
from oodgate.processes import usable_cores
from oodgate.service.child import Child
from oodgate.service.engines import Engines
from oodgate.settings import Settings
from oodgate.wire import ServiceState

_FRONT_ATTEMPTS = 5


def serve(settings: Settings) -> None:
    forward_library_logs()
    Bundle.open(settings.bundle, verify=False)  # a wrong path should not cost the seconds that an engine takes to start
    if settings.capture_dir:
        settings.capture_dir.mkdir(parents=True, exist_ok=True)
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError):  # macOS refuses its own "unlimited"
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))  # each waiting caller holds one
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    with (
        socket.create_server((settings.host, settings.port), family=family, backlog=4096) as listener,
        tempfile.TemporaryDirectory(prefix="oodgate-", ignore_cleanup_errors=True) as folder,  # mode 0700
    ):
        log("listening", host=settings.host, port=listener.getsockname()[1])
        try:
            asyncio.run(Supervisor(settings, listener, Path(folder)).run())
        except* OodgateError as errors:
            raise _first(errors) from None


def front_count(device: str, cores: int) -> int:
    """A GPU leaves HTTP as the main work of the CPU. Otherwise the model is."""
    return max(1, min(cores // 2, 12) if device.startswith("cuda") else cores // 16)


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


class Supervisor:
    def __init__(self, settings: Settings, listener: socket.socket, folder: Path) -> None:
        self._settings, self._listener, self._folder = settings, listener, folder
        self._metrics = folder / "metrics"
        self._metrics.mkdir()
        self._env = {"PROMETHEUS_MULTIPROC_DIR": str(self._metrics), "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
        self._engines = Engines(settings, folder, self._env, self._publish)
        self._fronts: set[Child] = set()
        self._keepers: list[asyncio.Task[None]] = []
        self._front_restarts = 0
        self._grace: float | None = None
        self._stopping = asyncio.Event()
        self._tasks = asyncio.TaskGroup()

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGHUP, self._engines.reload)
        loop.add_signal_handler(signal.SIGTERM, self._stop, self._settings.grace)
        loop.add_signal_handler(signal.SIGINT, self._stop, 0)
        async with self._tasks:
            engines = self._tasks.create_task(self._engines.run())
            self._publish()
            await self._stopping.wait()
            await asyncio.wait(self._keepers, timeout=self._settings.grace + self._settings.timeout + 5)
            for task in engines, *self._keepers:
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
        engines = self._engines
        device = str(engines.current.runtime["device"]) if engines.current else "cpu"
        while self._grace is None and len(self._keepers) < (
            self._settings.fronts or front_count(device, usable_cores())
        ):
            self._keepers.append(self._tasks.create_task(self._keep_front()))
        restarts = {"engine": engines.restarts, "front": self._front_restarts}
        state = ServiceState(
            engines.current, engines.retiring, self._grace, len(self._keepers), restarts, engines.reloads
        )
        for front in self._fronts:
            front.tell(msgspec.json.encode(state))

    async def _keep_front(self) -> None:
        failures = 0
        while self._grace is None:
            failures = 0 if await self._run_front() else failures + 1
            if failures == _FRONT_ATTEMPTS:
                raise OodgateError(f"A front process failed to start {failures} times in a row.")
            if self._grace is None:
                log("front_lost", "error")
                self._front_restarts += 1
                await asyncio.sleep(0.5 * failures)

    async def _run_front(self) -> bool:
        """Returns when the front ends, saying whether it ever started."""
        descriptor = self._listener.fileno()
        arguments = "oodgate.api.process", str(descriptor), str(self._folder)
        front = await Child.start(*arguments, env=self._env, keep_fds=[descriptor])
        try:
            front.tell(self._settings.model_dump_json().encode())  # not as an argument, which would show the API keys
            if started := bool(await front.listen()):
                self._fronts.add(front)
                self._publish()
                await front.listen()
            return started
        finally:
            self._fronts.discard(front)
            await front.reap()
            mark_process_dead(front.process.pid, str(self._metrics))
