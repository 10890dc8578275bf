"""Real server processes on loopback, for benchmarks and tests."""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Self

import httpx
import psutil
from prometheus_client.parser import text_string_to_metric_families

OODGATE = sys.executable, "-m", "oodgate"


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def wait_for[T](condition: Callable[[], T], seconds: float = 90) -> T:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with contextlib.suppress(httpx.TransportError):
            result = condition()
            if result:
                return result
        time.sleep(0.05)
    raise TimeoutError(f"Still waiting after {seconds} s.")


class Server:
    """Starts at once. Entering it waits until it is ready, and leaving ends it and all that it started."""

    def __init__(
        self,
        command: Sequence[object],
        port: int,
        ready_path: str,
        env: Mapping[str, str] = {},
        cwd: Path | None = None,
        stderr: int = subprocess.STDOUT,
    ) -> None:
        self.port, self.url, self._ready_path = port, f"http://127.0.0.1:{port}", ready_path
        self.http = httpx.Client(base_url=self.url, timeout=180, trust_env=False, limits=httpx.Limits())
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115 - closed in stop()
        self.started = time.monotonic()
        self.process = psutil.Popen(
            list(map(str, command)), stdout=self._log, stderr=stderr, env={**os.environ, **env}, cwd=cwd
        )

    def __enter__(self) -> Self:
        try:
            wait_for(lambda: self.process.poll() is not None or self.is_ready(), 1200)
            if self.process.poll() is not None:
                raise RuntimeError(f"The server ended while starting:\n{self.log()}")
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if error and self.process.poll() is not None:
            error.add_note(f"{self.process.args} had ended. Its log ends:\n{self.log()[-2000:]}")
        self.stop()

    def is_ready(self) -> bool:
        return self.http.get(self._ready_path).status_code == 200

    def log(self) -> str:
        return os.pread(self._log.fileno(), os.fstat(self._log.fileno()).st_size, 0).decode(errors="replace")

    def family(self) -> list[psutil.Process]:
        return [self.process, *self.process.children(recursive=True)] if self.process.poll() is None else []

    def megabytes(self) -> float:
        """Over all its processes, with shared pages counted once."""
        return float(sum(process.memory_full_info().pss for process in self.family()) / 1e6)

    def stop(self) -> None:
        family = self.family()
        if family:
            self.process.terminate()
            with contextlib.suppress(psutil.TimeoutExpired):
                self.process.wait(10)
        for process in family:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        self.http.close()
        self._log.close()


class Oodgate(Server):
    def __init__(
        self,
        *options: object,
        command: Sequence[object] = OODGATE,
        env: Mapping[str, str] = {},
        cwd: Path | None = None,
        stderr: int = subprocess.STDOUT,
        port: int | None = None,
    ) -> None:
        port = port or free_port()
        arguments = [*command, "serve", "--port", port, *options]
        super().__init__(arguments, port, "/readyz", {"OODGATE_GRACE": "0", **env}, cwd, stderr)

    def processes(self, module: str) -> list[psutil.Process]:
        """Those running `api.process`, `engine.process` or `imaging.worker`."""
        found = []
        for process in self.family():
            with contextlib.suppress(psutil.Error):
                if f"oodgate.{module}" in process.cmdline():
                    found.append(process)
        return found

    def workspace(self) -> Path:
        """Its private temporary folder."""
        return Path(self.processes("api.process")[0].cmdline()[-1]).parent

    def metric(self, name: str, **labels: str) -> float:
        return metric_in(self.http.get("/metrics").text, name, **labels)


def metric_in(exposition: str, name: str, **labels: str) -> float:
    """The sum of the series that have these labels."""
    samples = (sample for family in text_string_to_metric_families(exposition) for sample in family.samples)
    return float(sum(s.value for s in samples if s.name == name and labels.items() <= s.labels.items()))
