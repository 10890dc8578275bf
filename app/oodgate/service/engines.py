"""Keeping one engine serving: starting it, replacing it when it dies, and switching bundles."""

import asyncio
import itertools
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import msgspec

from oodgate.errors import OodgateError
from oodgate.messages.control import BUSY, EngineConfig, EngineFailed, EngineReady
from oodgate.monitoring.logs import log
from oodgate.service.child import Child
from oodgate.service.workspace import HeldBundle, Workspace
from oodgate.settings import Settings

_START_SECONDS = 1800  # a first start may download weights and compile
_RESTART_ATTEMPTS = 3
_RECENT_SECONDS = 600
_RETIREMENT_SECONDS = 2  # for the fronts to hear of the new engine, and for the old one's last outcomes to reach them


@dataclass(eq=False)
class _Engine:
    child: Child
    ready: EngineReady
    bundle: HeldBundle
    last_busy: float = 0


class Engines:
    def __init__(self, settings: Settings, workspace: Workspace, changed: Callable[[], None]) -> None:
        """`changed` is called whenever there is news for the fronts."""
        self._settings, self._workspace, self._changed = settings, workspace, changed
        self.restarts = 0
        self.reloads = {"ok": 0, "failed": 0}
        self._current: _Engine | None = None
        self._running: list[_Engine] = []
        self._children: set[Child] = set()  # also those that are still starting
        self._numbers = itertools.count()
        self._crashes: list[float] = []
        self._reload_wanted = False
        self._attention = asyncio.Event()
        self._tasks = asyncio.TaskGroup()

    @property
    def current(self) -> EngineReady | None:
        return self._current.ready if self._current else None

    @property
    def retiring(self) -> list[str]:
        return [engine.ready.socket for engine in self._running if engine is not self._current]

    @property
    def files_intact(self) -> bool:
        engine = self._current
        return engine is None or (engine.bundle.intact and Path(engine.ready.socket).exists())

    def reload(self) -> None:
        self._reload_wanted = True
        self._attention.set()

    def replace(self) -> None:
        """Ends the current engine, so that another is started with the same bundle."""
        if self._current:
            self._current.child.kill()
            self._current = None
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
                    if self._current is None:
                        serving = await self._restart(serving)
        finally:
            await asyncio.gather(*(child.reap() for child in self._children))

    async def _switch_from(self, old: _Engine) -> _Engine:
        self._reload_wanted = False
        try:
            new = await self._start()
        except OodgateError as error:
            log("reload_failed", "error", reason=str(error))
            self.reloads["failed"] += 1
            self._changed()
            return old
        self.reloads["ok"] += 1
        self._changed()
        self._tasks.create_task(self._retire(old))
        return new

    async def _retire(self, engine: _Engine) -> None:
        """Ends an engine once it has had nothing to do for a while."""
        engine.last_busy = time.monotonic()
        while time.monotonic() < engine.last_busy + _RETIREMENT_SECONDS:
            await asyncio.sleep(_RETIREMENT_SECONDS)
        engine.child.kill()
        engine.bundle.close()
        shutil.rmtree(engine.bundle.folder, ignore_errors=True)

    async def _restart(self, lost: _Engine) -> _Engine:
        for attempt in range(_RESTART_ATTEMPTS):
            await asyncio.sleep(min(0.25 * 2 ** (len(self._crashes) + attempt - 1), 10))
            self.restarts += 1
            try:
                engine = await self._start(await self._folder_with(lost.bundle))
            except (OodgateError, OSError) as error:
                log("restart_failed", "error", reason=str(error))
            else:
                lost.bundle.close()
                return engine
        raise OodgateError(f"The engine could not be restarted in {_RESTART_ATTEMPTS} attempts.")

    async def _folder_with(self, bundle: HeldBundle) -> Path:
        if bundle.intact:
            return bundle.folder
        folder = self._workspace.folder / f"bundle-{next(self._numbers)}"
        await asyncio.to_thread(bundle.write_to, folder)
        return folder

    async def _start(self, private_bundle: Path | None = None) -> _Engine:
        """Without a private bundle, the engine makes one from the user's."""
        config = self._config(private_bundle)
        memory = self._workspace.shared_memory.descriptor
        child = await Child.start("oodgate.engine.process", env=self._workspace.environment, keep_fds=[memory])
        self._children.add(child)
        child.tell(msgspec.json.encode(config))
        try:
            report = await _report_from(child)
            self._current = engine = _Engine(child, report, HeldBundle(Path(report.bundle)))
        except OodgateError:
            await child.reap()
            self._children.remove(child)
            if private_bundle is None:
                shutil.rmtree(config.bundle, ignore_errors=True)
            raise
        self._running.append(engine)
        self._changed()
        log("ready", pid=child.process.pid, runtime=report.runtime)
        self._tasks.create_task(self._watch(engine))
        return engine

    def _config(self, private_bundle: Path | None) -> EngineConfig:
        settings, folder, number = self._settings, self._workspace.folder, next(self._numbers)
        return EngineConfig(
            socket=str(folder / f"engine-{number}"),
            source=str(settings.bundle),
            bundle=str(private_bundle or folder / f"bundle-{number}"),
            device=settings.device,
            batch_size=settings.batch_size,
            decoders=settings.decoders,
            decode_bytes=settings.decode_bytes,
            hang_timeout=settings.hang_timeout,
            # The GPU's is the one decoder inside the engine, so it is the one that a file could crash again and again.
            gpu_decoding=private_bundle is None or len(self._crashes) < 2,
            bf16=settings.bf16,
        )

    async def _watch(self, engine: _Engine) -> None:
        while heartbeat := await engine.child.listen(self._settings.hang_timeout):
            if heartbeat == BUSY:
                engine.last_busy = time.monotonic()
        self._running.remove(engine)
        crashed = engine is self._current
        if crashed:
            now = time.monotonic()
            self._current = None
            self._crashes = [crash for crash in self._crashes if now - crash < _RECENT_SECONDS] + [now]
        self._changed()
        status = await engine.child.reap()
        self._children.remove(engine.child)
        if crashed:
            log("engine_lost", "error", pid=engine.child.process.pid, status=status)
            self._attention.set()


async def _report_from(child: Child) -> EngineReady:
    line = await child.listen(_START_SECONDS)
    if not line:
        raise OodgateError(f"The engine ended while starting, with status {await child.reap()}.")
    report: EngineReady | EngineFailed = msgspec.json.decode(line, type=EngineReady | EngineFailed)
    if isinstance(report, EngineFailed):
        raise OodgateError(report.reason)
    return report
