"""What review and teaching need of each image of traffic. It is worked out once, and kept in the cache."""

import contextlib
import itertools
import json
import os
import sqlite3
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch
from torch import Tensor

from oodgate import cache
from oodgate.bundle.memory import Memory
from oodgate.bundle.reader import Bundle
from oodgate.datasets.files import short_hash
from oodgate.engine.backends import Needs
from oodgate.engine.devices import resolve_device
from oodgate.engine.selection import checked_engine
from oodgate.engine.stored_detectors import load_detector
from oodgate.errors import Code, Failure, OodgateError, RefusalError
from oodgate.extraction.duplicates import SKETCH_WIDTH
from oodgate.extraction.features import Row, row_reader
from oodgate.extraction.looks import LOOKS_WIDTH
from oodgate.extraction.runner import ProgressRunner
from oodgate.imaging.files import read_image
from oodgate.options import TrafficOptions
from oodgate.progress import warn, with_bar
from oodgate_detectors.features import Features

_TABLES = """
PRAGMA auto_vacuum = FULL;
CREATE TABLE IF NOT EXISTS files (path BLOB PRIMARY KEY, stamp TEXT, id INTEGER, used REAL);
CREATE TABLE IF NOT EXISTS images (id INTEGER PRIMARY KEY, record BLOB);
"""
_KEPT_SECONDS = 30 * 24 * 3600
_SAVED_TOGETHER = 256


@dataclass(frozen=True)
class Sightings:
    """A row for each image that could be read, now or before its file went."""

    paths: list[Path]
    ids: list[int]
    scores: Tensor
    predicted: Tensor
    looks: Tensor
    sketches: Tensor
    vectors: Tensor  # with no columns, if the bundle cannot be taught


class SightingsCache:
    def __init__(self, bundle: Bundle, memory: Memory | None, detector: str, options: TrafficOptions) -> None:
        self._bundle, self._detector, self._options = bundle, detector, options
        self._view = memory.view if memory else None
        self._record = np.dtype(
            [
                ("scores", "f4"),
                ("predicted", "i8"),
                ("looks", "f4", LOOKS_WIDTH),
                ("sketches", "f4", SKETCH_WIDTH),
                ("vectors", "f2", (len(memory.view.centre) if memory else 0,)),
            ]
        )
        manifest = bundle.manifest
        models = [model and model.weights_sha256 for model in (manifest.model, manifest.reference)]
        recipe = models, manifest.preprocessing, manifest.precision, manifest.detectors[detector], str(self._record)
        key = f"traffic-{short_hash(json.dumps(msgspec.to_builtins(recipe), sort_keys=True).encode()):x}"
        if not cache.entry(key).exists():
            cache.store(key, lambda _: None)
        # Where the cache cannot be written, SQLite takes an empty name for a temporary file.
        file = cache.entry(key) / "images.sqlite" if os.access(cache.entry(key), os.W_OK) else ""
        self._database = sqlite3.connect(file, timeout=60)
        with self._transaction():
            self._database.executescript(_TABLES)
            rows = self._database.execute("SELECT path, stamp, id FROM files")
            self._files: dict[bytes, tuple[str, int]] = {path: (stamp, number) for path, stamp, number in rows}

    def close(self) -> None:
        self._database.close()

    def remembers(self, path: Path) -> bool:
        return os.fsencode(path) in self._files

    def sightings(self, paths: list[Path]) -> Sightings:
        """Runs the model on those that are new, or whose files have changed."""
        ids = {path: number for path in with_bar(paths, "Files", len(paths), "file") if (number := self._id_of(path))}
        with self._transaction():
            self._note_use(list(ids))
            done = {number for (number,) in self._database.execute("SELECT id FROM images")}
        if new := {number: path for path, number in ids.items() if number not in done and path.exists()}:
            self._extract(new)

        records, found = np.empty(len(ids), self._record), list[Path]()
        for path, number in ids.items():
            for (record,) in self._database.execute(
                "SELECT record FROM images WHERE id = ? AND record != ''", [number]
            ):
                records[len(found)] = np.frombuffer(record, self._record)[0]
                found.append(path)
        if not found:
            raise OodgateError(f"No file in {self._options.images} is a readable image.")
        columns = {name: torch.tensor(records[name][: len(found)].copy()) for name in self._record.names or ()}
        return Sightings(found, [ids[path] for path in found], **columns)

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[None]:
        try:
            with self._database:
                yield
        except sqlite3.Error as error:
            raise OodgateError(
                f"The cache in {cache.entry('')} cannot be used: {error}. It is safe to delete."
            ) from error

    def _id_of(self, path: Path) -> int | None:
        """The server deletes old files as it goes, so one that is gone keeps the id that it had."""
        key = os.fsencode(path)
        try:
            status = path.stat()
            stamp = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
            if self._files.get(key, [""])[0] != stamp:
                self._files[key] = stamp, short_hash(read_image(path))
        except OSError, ValueError:
            pass
        except RefusalError as refusal:
            warn(f"Skipped {str(path)!r}: {refusal.message}")
            return None
        return self._files[key][1] if key in self._files else None

    def _note_use(self, paths: list[Path]) -> None:
        now = time.time()
        rows = ((key, *self._files[key], now) for key in map(os.fsencode, paths))
        self._database.executemany("REPLACE INTO files VALUES (?, ?, ?, ?)", rows)
        self._database.execute("DELETE FROM files WHERE used < ?", [now - _KEPT_SECONDS])
        self._database.execute("DELETE FROM images WHERE id NOT IN (SELECT id FROM files)")

    def _extract(self, paths: dict[int, Path]) -> None:
        """Saves as it goes, so that an interrupted run is not lost. A file that is no image gets an empty record."""
        device = resolve_device(self._options.device, self._bundle.manifest.form)
        backend = checked_engine(self._bundle, Needs(device=device, images=len(paths), bf16=self._options.bf16)).backend
        detector, head = load_detector(self._bundle, self._detector), backend.classifier.head

        def records_of(rows: list[Row]) -> Any:
            own = Row(*map(torch.stack, zip(*rows, strict=True)))
            features, records = Features(own.pooled, own.stage, head, own.reference), np.empty(len(rows), self._record)
            records["scores"], records["predicted"] = detector.score(features), features.logits.argmax(1)
            records["looks"], records["sketches"] = own.looks, own.sketch
            records["vectors"] = self._view.vectors(features) if self._view else 0
            return records

        with ProgressRunner(backend) as runner:
            results = (result for _, result in runner.files(list(paths.values()), row_reader(runner), "Traffic"))
            for batch in itertools.batched(zip(paths, results, strict=True), _SAVED_TOGETHER, strict=False):
                rows = {number: row for number, row in batch if isinstance(row, Row)}
                records = map(np.void.tobytes, records_of(list(rows.values())) if rows else ())
                bad = [(n, "") for n, row in batch if isinstance(row, Failure) and row.code != Code.UNREADABLE_FILE]
                with self._transaction():
                    self._database.executemany(
                        "REPLACE INTO images VALUES (?, ?)", [*zip(rows, records, strict=True), *bad]
                    )
