"""Features spilled to disk, so that memory does not grow with the number of images."""

import os
import tempfile
import weakref
from collections.abc import Iterator

import torch
from torch import Tensor

from oodgate_detectors.features import Features, Head

CHUNK_ROWS = 1024


class FeatureStore:
    def __init__(self, head: Head) -> None:
        self.head = head
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 - nameless, so not even a crash leaves it behind
        weakref.finalize(self, self._file.close)
        self._rows = 0
        self._widths = [0, 0, 0]

    def __len__(self) -> int:
        return self._rows

    def append(self, features: Features) -> None:
        parts = features.pooled, features.stage, features.reference
        rows = torch.cat([part for part in parts if part.numel()], 1).float()
        self._file.seek(0, os.SEEK_END)
        self._file.write(rows.numpy().tobytes())
        self._rows += len(rows)
        self._widths = [part.shape[1] for part in parts]

    def read(self, rows: Tensor) -> Features:
        # Plain reads, because the pages of a memory map would count against a container's limit.
        table = torch.empty(len(rows), sum(self._widths))
        for target, row in zip(table.numpy(), rows.tolist(), strict=True):
            self._file.seek(row * target.nbytes)
            self._file.readinto(target)
        pooled, stage, reference = table.split(self._widths, 1)
        return Features(pooled, stage, self.head, reference)

    def chunks(self, rows: Tensor) -> Iterator[Features]:
        return map(self.read, rows.split(CHUNK_ROWS))
