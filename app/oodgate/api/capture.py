"""Keeping rejected images for review, and a fair sample of all images, off the request path."""

import contextlib
import fcntl
import itertools
import json
import queue
import random
import re
import threading
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from oodgate.imaging.formats import SUPPORTED, format_of
from oodgate.monitoring import metrics
from oodgate.predictions.replies import Prediction
from oodgate.settings import Settings

Kind = Literal["rejected", "sample"]

_LEDGER = ".used-bytes"
_OWN_PREDICTION = re.compile(rb'\{"class_index": .*, "request_id": "(\\.|[^"\\])*"\}')
_MOST_BYTES_WAITING = 32 * 2**20
_BYTES_A_PREDICTION = 2**14  # roughly, in memory


def captures_for(settings: Settings) -> list[Capture]:
    """They split the cap evenly, so that a flood of rejections cannot push out the sample."""
    wanted: list[tuple[Kind, Path | None, float]] = [
        ("rejected", settings.capture_dir, settings.capture_rate),
        ("sample", settings.sample_dir, settings.sample_rate),
    ]
    count = sum(folder is not None for _, folder, _ in wanted)
    return [Capture(kind, folder, rate, settings.capture_bytes // count) for kind, folder, rate in wanted if folder]


class Capture:
    def __init__(self, kind: Kind, folder: Path, rate: float, byte_limit: int) -> None:
        self._kind, self._folder, self._rate, self._byte_limit = kind, folder, rate, byte_limit
        self._own_name = re.compile(
            kind + r"-\d{8}T\d{6}Z-[0-9a-f]{16}[\w-]*\." + f"(json|{'|'.join(SUPPORTED).lower()})"
        )
        self._kept, self._dropped = (metrics.CAPTURES.labels(kind, result) for result in ("kept", "dropped"))
        self._waiting: queue.SimpleQueue[tuple[bytes, Prediction, str, str]] = queue.SimpleQueue()
        self._bytes_queued = self._bytes_taken = 0  # each has one thread that adds to it
        self._counted = False
        threading.Thread(target=self._write_forever, daemon=True).start()

    def offer(self, image: bytes, prediction: Prediction, request_id: str, source: str) -> None:
        is_wanted = self._kind == "sample" or prediction.decision == "reject"
        if not is_wanted or random.random() >= self._rate:
            return
        if self._bytes_queued - self._bytes_taken > _MOST_BYTES_WAITING:
            self._dropped.inc()
            return
        self._bytes_queued += len(image) + _BYTES_A_PREDICTION
        self._waiting.put((image, prediction, request_id, source))

    def _write_forever(self) -> None:
        while True:
            image, prediction, request_id, source = self._waiting.get()
            self._bytes_taken += len(image) + _BYTES_A_PREDICTION
            saved = prediction.model_dump(mode="json", exclude_none=True) | ({"source": source} if source else {})
            try:
                self._write(image, json.dumps(saved | {"request_id": request_id}).encode(), source)
                self._kept.inc()
            except OSError:
                self._dropped.inc()

    def _write(self, image: bytes, prediction: bytes, source: str) -> None:
        now = datetime.now(UTC)
        # Eviction goes by name, so names sort by age within a second too.
        stem = f"{self._kind}-{now:%Y%m%dT%H%M%SZ}-{now.microsecond:05x}{random.getrandbits(44):011x}"
        if source:
            stem += "-" + re.sub(r"[^\w-]", "_", source, flags=re.ASCII)
        files = {f"{stem}.json": prediction, f"{stem}.{format_of(image).lower()}": image}
        size = sum(map(len, files.values()))
        room = self._byte_limit - size - 20  # the ledger's own digits
        if room < 0:
            raise OSError("The image is larger than the whole folder may be.")
        self._folder.mkdir(parents=True, exist_ok=True)  # moving it away is the way to take a batch for review
        # Processes that share the folder share a locked tally, so that none has to list it for every image.
        with (self._folder / _LEDGER).open("a+b") as ledger:
            fcntl.flock(ledger, fcntl.LOCK_EX)
            ledger.seek(0)
            tally = ledger.read()
            used = int(tally) if self._counted and tally.isdigit() else self._byte_limit
            if used > room:
                used, self._counted = self._evict(room), True
            ledger.truncate(0)
            ledger.write(b"%d" % (used + size))
            partial = self._folder / ".partial"  # hidden, so that no reader meets half a file
            try:
                for name, content in files.items():
                    partial.write_bytes(content)
                    partial.replace(self._folder / name)
            finally:
                partial.unlink(missing_ok=True)

    def _evict(self, room: int) -> int:
        """Deletes the oldest captures, and nothing else, until well within `room`. Returns the bytes left in use."""
        sizes = [(files, sum(path.stat().st_size for path in files)) for files in self._own_files()]
        used = sum(size for _, size in sizes)
        target = room if used <= room else 0.9 * room
        for files, size in sizes:
            if used <= target:
                break
            for path in files:
                path.unlink(missing_ok=True)
            used -= size
        return used

    def _own_files(self) -> Iterator[list[Path]]:
        """Yields each capture's image and prediction, oldest first.

        Labelling tools save notes, masks and JSON under an image's stem. A mask is newer than its image, and a capture
        whose prediction has been written over is the user's from then on.
        """
        paths = sorted(path for path in self._folder.iterdir() if self._own_name.fullmatch(path.name))
        for stem, same_stem in itertools.groupby(paths, lambda path: path.stem):
            prediction = self._folder / f"{stem}.json"
            images = sorted(set(same_stem) - {prediction}, key=lambda path: path.stat().st_mtime_ns)
            with contextlib.suppress(FileNotFoundError):
                if _OWN_PREDICTION.fullmatch(prediction.read_bytes()):
                    yield [*images[:1], prediction]
