"""One JSON object a line on standard error, from every process of the service.

A thread does the writing, so that a pipe which nobody reads costs log lines and never a request.
"""

import atexit
import logging
import os
import select
import threading
import time
from collections import deque

import msgspec

_MOST_WAITING_LINES = 10_000
_GATHERING_SECONDS = 0.02  # waking the thread for each line would cost more than the writing does

_encode = msgspec.json.Encoder(enc_hook=str).encode


class _Writer:
    def __init__(self) -> None:
        self.dropped = 0
        self._lines: deque[bytes] = deque()
        self._wanted, self._writing = threading.Event(), threading.Lock()

    def start(self) -> None:
        threading.Thread(target=self._write_forever, daemon=True).start()

    def add(self, line: bytes) -> None:
        if len(self._lines) >= _MOST_WAITING_LINES:
            self.dropped += 1
            return
        self._lines.append(line)
        if not self._wanted.is_set():
            self._wanted.set()

    def flush(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while (self._lines or self._writing.locked()) and time.monotonic() < deadline:
            time.sleep(0.005)

    def _write_forever(self) -> None:
        reported = 0
        while self._wanted.wait():
            self._wanted.clear()
            with self._writing:
                while self._lines:
                    self._write_some()
            if self.dropped > reported:
                log("log_lines_dropped", "warning", count=self.dropped - reported)
                reported = self.dropped
            time.sleep(_GATHERING_SECONDS)

    def _write_some(self) -> None:
        """Whole lines, and no more than a pipe takes at once, so that several processes' lines do not interleave."""
        text = self._lines.popleft()
        while self._lines and len(text) + len(self._lines[0]) <= select.PIPE_BUF:
            text += self._lines.popleft()
        while text:
            try:
                text = text[os.write(2, text) :]
            except OSError:  # a full disk may mend, and meanwhile the lines that do not fit in the queue are counted
                time.sleep(1)


_writer = _Writer()


def start_logging() -> None:
    """Call once in each process. It also routes libraries' logs and warnings here."""
    _writer.start()
    atexit.register(flush_logs)
    logging.basicConfig(handlers=[_Forwarder()], level=logging.WARNING, format="%(message)s", force=True)
    logging.captureWarnings(True)


def log(event: str, level: str = "info", **fields: object) -> None:
    _writer.add(_encode({"time": round(time.time(), 3), "level": level, "event": event, **fields}) + b"\n")


def flush_logs() -> None:
    """Gives the waiting lines a moment to be written, before the process exits."""
    _writer.flush(seconds=0.5)


def dropped_lines() -> int:
    return _writer.dropped


class _Forwarder(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        log("library", record.levelname.lower(), logger=record.name, message=self.format(record))
