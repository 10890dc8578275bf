"""The names that callers give for their camera, site or app, kept few enough to be a metric's label."""

import contextlib
import fcntl
import os
from pathlib import Path

MOST_SOURCES, OTHER = 50, "other"
_MOST_LETTERS = 64


def source_in(header: bytes) -> str:
    """Returns it as short, printable text. The request is answered whatever it says."""
    text = header[: 4 * _MOST_LETTERS].decode(errors="replace")[:_MOST_LETTERS].strip()
    return "".join(letter if letter.isprintable() else "\N{REPLACEMENT CHARACTER}" for letter in text)


class SourceLabels:
    """The first sources keep their names, and later ones share one. All fronts agree, through a locked file."""

    def __init__(self) -> None:
        self._known: list[str] = []

    def label_for(self, source: str) -> str:
        if source and source not in self._known and len(self._known) < MOST_SOURCES:
            with contextlib.suppress(OSError):  # a full disk must not fail the request
                self._register(source)
        return source if not source or source in self._known else OTHER

    def _register(self, source: str) -> None:
        with Path(os.environ["PROMETHEUS_MULTIPROC_DIR"], "sources.txt").open("a+", encoding="utf-8") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            file.seek(0)
            self._known = file.read().splitlines()
            if source not in self._known and len(self._known) < MOST_SOURCES:
                print(source, file=file)
                self._known.append(source)
