"""Things that go wrong with a running service. Each returns once the service has got over it."""

import contextlib
import math
import shutil
import signal
import socket
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import psutil

from benchmarks.servers import Oodgate, wait_for

_PATIENCE_SECONDS = 600


class Faults:
    def __init__(self, server: Oodgate, live: Path, next_bundles: Iterator[Path], hang_timeout: float) -> None:
        """The server reads `live`, a link that each reload points at the next bundle."""
        self._server, self._live, self._next_bundles, self._hang_timeout = server, live, next_bundles, hang_timeout
        self._front_frozen_until = -math.inf

    def by_name(self) -> dict[str, Callable[[], None]]:
        return {
            "reloads": self.reload,
            "pauses": self.pause,
            "frozen decoders": self.freeze_decoders,
            "frozen fronts": self.freeze_a_front,
            "stalled uploads": self.stall_uploads,
            "engine kills": self.kill_engine,
            "lost folders": self.clean_temporary_folder,
        }

    def froze_a_front_since(self, moment: float) -> bool:
        return moment < self._front_frozen_until

    def reload(self) -> None:
        done = self._server.metric("oodgate_reloads_total", result="ok")
        old_engines = self._server.processes("engine.process")
        self._live.unlink()
        self._live.symlink_to(next(self._next_bundles).resolve())
        self._server.process.send_signal(signal.SIGHUP)
        wait_for(lambda: self._server.metric("oodgate_reloads_total", result="ok") > done, _PATIENCE_SECONDS)
        wait_for(lambda: len(self._server.processes("engine.process")) == 1, _PATIENCE_SECONDS)
        self._wait_until_gone(old_engines)  # one that is dying has lost its name, but the next fault would signal it

    def pause(self) -> None:
        """As `docker pause` or a migrating virtual machine does. No process may be replaced for it."""
        restarts, family = self._server.metric("oodgate_restarts_total"), self._server.family()
        for process in family:
            process.suspend()
        time.sleep(self._hang_timeout + 1)
        for process in family:
            process.resume()
        time.sleep(1)
        if self._server.metric("oodgate_restarts_total") != restarts:
            raise RuntimeError("A healthy process was replaced after a pause.")

    def freeze_decoders(self) -> None:
        decoders = self._server.processes("imaging.worker")
        for decoder in decoders:
            decoder.suspend()
        self._wait_until_gone(decoders)

    def freeze_a_front(self) -> None:
        self._front_frozen_until = math.inf
        front = self._server.processes("api.process")[0]
        front.suspend()
        self._wait_until_gone([front])
        self._front_frozen_until = time.monotonic()

    def stall_uploads(self) -> None:
        """As many of the largest bodies as the queue holds, each stopping just short of its end."""
        size = self._server.http.get("/info").json()["limits"]["max_bytes"]
        request = b"POST /predict HTTP/1.1\r\nHost: oodgate\r\nContent-Length: %d\r\n\r\n%b" % (size, bytes(size - 1))
        with contextlib.ExitStack() as connections:
            for _ in range(4):
                connections.enter_context(socket.create_connection(("127.0.0.1", self._server.port))).sendall(request)
            time.sleep(2)

    def kill_engine(self) -> None:
        self._server.processes("engine.process")[0].kill()
        self._wait_for_a_restart()

    def clean_temporary_folder(self) -> None:
        shutil.rmtree(self._server.workspace(), ignore_errors=True)
        self._wait_for_a_restart()

    def _wait_for_a_restart(self) -> None:
        wait_for(lambda: not self._server.is_ready())
        wait_for(self._server.is_ready, _PATIENCE_SECONDS)

    def _wait_until_gone(self, processes: list[psutil.Process]) -> None:
        wait_for(lambda: not any(process.is_running() for process in processes))
