"""The engine process: load a bundle, warm up, report, and serve until the supervisor goes away."""

import gc
import os
import socket
import threading
import time
from pathlib import Path
from typing import NoReturn

import msgspec

from oodgate.bundle.reader import Bundle
from oodgate.engine.backends import Needs
from oodgate.engine.devices import resolve_device
from oodgate.engine.selection import Engine, checked_engine
from oodgate.engine.server import EngineServer
from oodgate.engine.stored_detectors import load_heat_mapper
from oodgate.errors import OodgateError
from oodgate.messages.control import ALIVE, BUSY, HEARTBEAT_SECONDS, EngineConfig, EngineFailed, EngineReady
from oodgate.model.samples import sample_pixels
from oodgate.monitoring.logs import flush_logs, start_logging
from oodgate.processes import join_parent
from oodgate_detectors import DetectorError


def main() -> None:
    start_logging()
    supervisor = join_parent()
    config = msgspec.json.decode(supervisor.makefile("rb").readline(), type=EngineConfig)
    threading.Thread(target=_exit_with, args=[supervisor], daemon=True).start()
    try:
        bundle = _private_copy(Path(config.source), Path(config.bundle))
        device = resolve_device(config.device, bundle.manifest.form)
        needs = Needs(
            device=device,
            batch_size=config.batch_size,
            decoders=config.decoders,
            serving=True,
            gpu_decoding=config.gpu_decoding,
            bf16=config.bf16,
        )
        engine = checked_engine(bundle, needs)
        server = EngineServer(engine, load_heat_mapper(bundle, engine.backend.classifier), config)
        batch_seconds = _time_a_full_batch(engine)
    except (OodgateError, DetectorError, OSError) as error:
        flush_logs()
        supervisor.sendall(msgspec.json.encode(EngineFailed(str(error))) + b"\n")
        os._exit(1)

    gc.freeze()  # a full collection would otherwise walk all of torch and timm in the middle of a batch
    runtime = engine.backend.runtime
    description: dict[str, str | int] = {
        "name": runtime.name,
        "device": str(runtime.device),
        "precision": runtime.precision,
        "jpeg_decoder": engine.backend.jpeg_decoder,
        "batch_size": runtime.batch_size,
        "decoders": server.pipeline.decoders,
    }
    ready = EngineReady(config.socket, config.bundle, description, batch_seconds / runtime.batch_size)
    supervisor.sendall(msgspec.json.encode(ready) + b"\n")
    patience = max(config.hang_timeout, 20 * batch_seconds)
    threading.Thread(target=_heartbeat, args=[supervisor, server, patience], daemon=True).start()
    try:
        server.receive_forever()
    except Exception as error:
        server.broken(error)


def _private_copy(source: Path, copy: Path) -> Bundle:
    """So that a restart serves the same bundle, whatever has happened to the user's folder since."""
    return Bundle.open(copy) if copy.exists() else Bundle.open(source).copy_to(copy)


def _time_a_full_batch(engine: Engine) -> float:
    backend = engine.backend
    images = list(sample_pixels(backend.classifier.preprocessing, backend.runtime.batch_size))
    started = time.monotonic()
    engine.scorer(backend.runtime.encode(images)).ood.cpu()
    return time.monotonic() - started


def _heartbeat(supervisor: socket.socket, server: EngineServer, patience: float) -> NoReturn:
    while server.pipeline.longest_step_seconds() < patience:
        supervisor.sendall(BUSY if server.busy else ALIVE)
        time.sleep(HEARTBEAT_SECONDS)
    server.broken(TimeoutError(f"A batch has been running for {patience:.0f} s."))


def _exit_with(supervisor: socket.socket) -> NoReturn:
    try:
        supervisor.recv(1)
    finally:
        os._exit(0)


if __name__ == "__main__":
    main()
