"""Keeping the front processes running, and telling them the state of the service."""

import asyncio
import itertools
import socket
from collections.abc import Callable
from pathlib import Path

import msgspec
from prometheus_client.multiprocess import mark_process_dead

from oodgate.errors import OodgateError
from oodgate.messages.control import ServiceState
from oodgate.monitoring.logs import log
from oodgate.service.child import Child
from oodgate.service.workspace import Workspace
from oodgate.settings import Settings

_START_SECONDS = 120
_START_ATTEMPTS = 5


def front_count(device: str, cores: int) -> int:
    """A GPU leaves HTTP as the main work of the CPU. Otherwise the model is."""
    return max(1, min(cores // 2, 12) if device.startswith("cuda") else cores // 16)


class Fronts:
    def __init__(
        self, settings: Settings, listener: socket.socket, workspace: Workspace, changed: Callable[[], None]
    ) -> None:
        """`changed` is called when a new front needs to be told the state."""
        self._settings, self._listener, self._workspace, self._changed = settings, listener, workspace, changed
        self.restarts = 0
        self._following: dict[Child, list[Path]] = {}  # each front, and the files that it cannot do without
        self._numbers = itertools.count()
        self._stopping = False

    @property
    def files_intact(self) -> bool:
        return all(path.exists() for paths in self._following.values() for path in paths)

    def tell(self, state: ServiceState) -> None:
        self._stopping = state.grace is not None
        for front in self._following:
            front.tell(msgspec.json.encode(state))

    def replace(self, state: ServiceState) -> None:
        """Has each front answer what it holds and leave. New connections wait for its successor."""
        last_word = msgspec.structs.replace(state, engine=None, retiring=[], grace=1)
        for front in self._following:
            front.tell(msgspec.json.encode(last_word))
        self._following.clear()

    async def keep_one(self) -> None:
        """Runs one front after another until the service stops."""
        failures = 0
        while not self._stopping:
            started = await self._run_one()
            failures = 0 if started else failures + 1
            if failures == _START_ATTEMPTS:
                raise OodgateError(f"A front process failed to start {failures} times in a row.")
            if not self._stopping:
                log("front_lost", "error")
                self.restarts += 1
                await asyncio.sleep(0.5 * failures)

    async def _run_one(self) -> bool:
        """Returns when the front ends or falls silent, saying whether it ever started."""
        descriptor, metrics = self._listener.fileno(), self._workspace.metrics
        inbox = self._workspace.folder / f"front-{next(self._numbers)}"
        region = self._workspace.shared_memory.new_region()
        arguments = "oodgate.api.process", *map(str, (descriptor, region.descriptor, region.offset, inbox))
        front = await Child.start(*arguments, env=self._workspace.environment, keep_fds=[descriptor, region.descriptor])
        try:
            front.tell(self._settings.model_dump_json().encode())  # not as an argument, which would show the API keys
            if not await front.listen(_START_SECONDS):
                return False
            self._following[front] = [inbox, metrics / f"counter_{front.process.pid}.db"]
            self._changed()
            while await front.listen(self._settings.hang_timeout):
                pass
            return True
        finally:
            self._following.pop(front, None)
            await front.reap()
            region.discard()
            mark_process_dead(front.process.pid, str(metrics))
