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
from oodgate.engine.runtimes.base import Runtime
from oodgate.engine.runtimes.choice import load_detector, runtime_for_bundle
from oodgate.engine.scoring import NOT_FINITE, outcomes
from oodgate.engine.server import EngineServer
from oodgate.errors import ModelError, OodgateError
from oodgate.logs import forward_library_logs
from oodgate.model.samples import sample_pixels
from oodgate.processes import join_parent
from oodgate.wire import EngineFailed, EngineOrders, EngineReady
from oodgate_detectors import DetectorError

_HEARTBEAT_SECONDS = 0.25


def main() -> None:
    forward_library_logs()
    supervisor = join_parent()
    orders = msgspec.json.decode(supervisor.makefile("rb").readline(), type=EngineOrders)
    threading.Thread(target=_exit_with, args=[supervisor], daemon=True).start()
    try:
        bundle = _private_copy(Path(orders.source), Path(orders.bundle))
        runtime = runtime_for_bundle(bundle, orders.device, orders.batch_size)
        if not orders.gpu_decoding:
            runtime.batch_decoders = ()
        server = EngineServer(runtime, load_detector(bundle, bundle.manifest.heat_map.subspace), orders)
        batch_seconds = _warm_up(runtime)
    except (OodgateError, DetectorError, OSError) as error:
        supervisor.sendall(msgspec.json.encode(EngineFailed(str(error))) + b"\n")
        os._exit(1)

    gc.freeze()  # a full collection would otherwise walk all of torch and timm in the middle of a batch
    description: dict[str, str | int] = {
        "name": runtime.name,
        "device": str(runtime.device),
        "precision": runtime.precision,
        "jpeg_decoder": "nvjpeg" if runtime.batch_decoders else "pillow",
        "batch_size": runtime.batch_size,
        "decoders": server.pipeline.decoders,
    }
    ready = EngineReady(orders.address, orders.bundle, description, batch_seconds / runtime.batch_size)
    supervisor.sendall(msgspec.json.encode(ready) + b"\n")
    patience = max(orders.hang_timeout, 20 * batch_seconds)
    threading.Thread(target=_heartbeat, args=[supervisor, server, patience], daemon=True).start()
    try:
        server.receive_forever()
    except Exception as error:
        server.broken(error)


def _private_copy(source: Path, copy: Path) -> Bundle:
    """So that a restart serves the same bundle, whatever has happened to the user's folder since."""
    if not copy.exists():
        Bundle.open(source).copy_to(copy)
    return Bundle.open(copy)


def _warm_up(runtime: Runtime) -> float:
    """The seconds that a full batch takes."""
    images = list(sample_pixels(runtime.classifier.preprocessing, runtime.batch_size))
    runtime.run(images[:1])
    started = time.monotonic()
    if NOT_FINITE in outcomes(runtime.run(images), [1] * len(images)):
        raise ModelError("The model and the detector give scores that are not finite.")
    return time.monotonic() - started


def _heartbeat(supervisor: socket.socket, server: EngineServer, patience: float) -> NoReturn:
    while server.pipeline.longest_step_seconds() < patience:
        supervisor.sendall(b"\n")
        time.sleep(_HEARTBEAT_SECONDS)
    server.broken(TimeoutError(f"A batch has been running for {patience:.0f} s."))


def _exit_with(supervisor: socket.socket) -> NoReturn:
    try:
        supervisor.recv(1)
    finally:
        os._exit(0)


if __name__ == "__main__":
    main()
