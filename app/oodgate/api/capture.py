"""Keeping a sample of rejected images for review, off the request path."""

import fcntl
import hashlib
import queue
import random
import re
import threading
import time
from pathlib import Path

from oodgate.imaging.formats import format_of
from oodgate.monitoring import metrics
from oodgate.predictions.replies import Prediction

_OURS = re.compile(r"rejected-\d{8}T\d{6}Z-[0-9a-f]{16}\.\w+")
_LEDGER = ".used-bytes"
_KEPT, _DROPPED = metrics.CAPTURES.labels("kept"), metrics.CAPTURES.labels("dropped")


class Capture:
    def __init__(self, folder: Path, rate: float, byte_limit: int) -> None:
        self._folder, self._rate, self._byte_limit = folder, rate, byte_limit
        self._waiting: queue.Queue[tuple[bytes, Prediction]] = queue.Queue(8)
        self._counted = False
        threading.Thread(target=self._write_forever, daemon=True).start()

    def offer(self, image: bytes, prediction: Prediction) -> None:
        if random.random() < self._rate:
            try:
                self._waiting.put_nowait((image, prediction))
            except queue.Full:
                _DROPPED.inc()

    def _write_forever(self) -> None:
        while True:
            try:
                self._write(*self._waiting.get())
                _KEPT.inc()
            except OSError:
                _DROPPED.inc()

    def _write(self, image: bytes, prediction: Prediction) -> None:
        stem = f"rejected-{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{hashlib.sha256(image).hexdigest()[:16]}"
        files = {f"{stem}.json": prediction.model_dump_json().encode(), f"{stem}.{format_of(image).lower()}": image}
        size = sum(map(len, files.values()))
        room = self._byte_limit - size - 20  # the ledger's own digits
        if room < 0:
            raise OSError("The image is larger than the whole folder may be.")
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
        sizes = {path: path.stat().st_size for path in sorted(self._folder.iterdir()) if _OURS.fullmatch(path.name)}
        used, evicting = sum(sizes.values()), None
        target = room if used <= room else 0.9 * room
        for path, size in sizes.items():
            if used <= target and path.stem != evicting:  # an image and its prediction go together
                break
            path.unlink(missing_ok=True)
            used, evicting = used - size, path.stem
        return used
