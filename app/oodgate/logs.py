"""One JSON object a line on standard error, from every process of the service."""

import contextlib
import logging
import os
import time

import msgspec

_encode = msgspec.json.Encoder(enc_hook=str).encode


def log(event: str, level: str = "info", **fields: object) -> None:
    line = _encode({"time": round(time.time(), 3), "level": level, "event": event, **fields})
    with contextlib.suppress(OSError):  # a full disk or a closed pipe must not fail a request
        os.write(2, line + b"\n")  # one write, so that lines from several processes do not interleave


class _Forwarder(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        log("library", record.levelname.lower(), logger=record.name, message=self.format(record))


def forward_library_logs() -> None:
    logging.basicConfig(handlers=[_Forwarder()], level=logging.WARNING, format="%(message)s", force=True)
    logging.captureWarnings(True)
