"""Keeping one engine serving: starting it, replacing it when it dies, and switching bundles."""

import asyncio
import itertools
import shutil
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import msgspec

from oodgate.errors import OodgateError
from oodgate.logs import log
from oodgate.service.child import Child
from oodgate.settings import Settings
from oodgate.wire import EngineFailed, EngineOrders, EngineReady

_START_SECONDS = 1800  # a first start may download weights and compile
_RESTART_ATTEMPTS = 3
_RECENT_SECONDS = 600


class Engines:
    def __init__(self, settings: Settings, folder: Path, env: Mapping[str, str], changed: Callable[[], None]) -> None:
        self._settings, self._folder, self._env, self._changed = settings, folder, env, changed
        self.current: EngineReady | None = None
        self.retiring: list[str] = []
        self.restarts = 0
        self.reloads = {"ok": 0, "failed": 0}
        self._children: dict[str, Child] = {}
        self._numbers = itertools.count()
        self._crashes: list[float] = []
        self._reload_wanted = False
        self._attention = asyncio.Event()
        self._tasks = asyncio.TaskGroup()

    def reload(self) -> None:
        self._reload_wanted = True
        self._attention.set()

    async def run(self) -> None:
        """Ends only by raising, when no engine can be had."""
        try:
            async with self._tasks:
                serving = await self._start()
                while await self._attention.wait():
                    self._attention.clear()
                    if self._reload_wanted:
                        serving = await self._switch_from(serving)
                    if self.current is None:
                        serving = await self._restart(serving)
        finally:
            await asyncio.gather(*(child.reap() for child in self._children.values()))

    async def _switch_from(self, old: EngineReady) -> EngineReady:
        self._reload_wanted = False
        self.retiring.append(old.address)
        try:
            new = await self._start()
        except OodgateError as error:
            log("reload_failed", "error", reason=str(error))
            self.retiring = [address for address in self.retiring if address != old.address]
            self.reloads["failed"] += 1
            self._changed()
            return old
        self.reloads["ok"] += 1
        self._changed()
        self._tasks.create_task(self._retire(old))
        return new

    async def _retire(self, engine: EngineReady) -> None:
        await asyncio.sleep(self._settings.timeout + 1)  # by then every request that it holds is past its deadline
        if child := self._children.get(engine.address):
            child.kill()
        shutil.rmtree(engine.bundle, ignore_errors=True)

    async def _restart(self, lost: EngineReady) -> EngineReady:
        for attempt in range(_RESTART_ATTEMPTS):
            await asyncio.sleep(min(0.25 * 2 ** (len(self._crashes) + attempt - 1), 10))
            self.restarts += 1
            try:
                return await self._start(lost.bundle)
            except OodgateError as error:
                log("restart_failed", "error", reason=str(error))
        raise OodgateError(f"The engine could not be restarted in {_RESTART_ATTEMPTS} attempts.")

    async def _start(self, private_bundle: str | None = None) -> EngineReady:
        settings, number = self._settings, next(self._numbers)
        orders = EngineOrders(
            address=f"ipc://{self._folder}/engine-{number}",
            source=str(settings.bundle),
            bundle=private_bundle or str(self._folder / f"bundle-{number}"),
            device=settings.device,
            batch_size=settings.batch_size,
            decoders=settings.decoders,
            decode_bytes=settings.decode_bytes,
            hang_timeout=settings.hang_timeout,
            # The GPU's is the one decoder inside the engine, so it is the one that a file could crash again and again.
            gpu_decoding=private_bundle is None or len(self._crashes) < 2,
        )
        self._children[orders.address] = child = await Child.start("oodgate.engine.process", env=self._env)
        child.tell(msgspec.json.encode(orders))
        line = await child.listen(_START_SECONDS)
        report = msgspec.json.decode(line, type=EngineReady | EngineFailed) if line else None
        if not isinstance(report, EngineReady):
            status = await self._children.pop(orders.address).reap()
            if private_bundle is None:
                shutil.rmtree(orders.bundle, ignore_errors=True)
            raise OodgateError(report.reason if report else f"The engine ended while starting, with status {status}.")
        self.current = report
        self._changed()
        log("ready", pid=child.process.pid, runtime=report.runtime)
        self._tasks.create_task(self._watch(child, report))
        return report

    async def _watch(self, child: Child, engine: EngineReady) -> None:
        while await child.listen(self._settings.hang_timeout):
            pass
        self.retiring = [address for address in self.retiring if address != engine.address]
        if lost := self.current is engine:
            self.current, now = None, time.monotonic()
            self._crashes = [crash for crash in self._crashes if now - crash < _RECENT_SECONDS] + [now]
        self._changed()
        status = await child.reap()
        del self._children[engine.address]
        if lost:
            log("engine_lost", "error", pid=child.process.pid, status=status)
            self._attention.set()
