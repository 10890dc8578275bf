"""Folders of images to features on disk."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from oodgate.engine.readout import NOT_FINITE
from oodgate.engine.runner import Read
from oodgate.engine.runtimes.base import Encoded, stacked
from oodgate.engine.task import Task
from oodgate.errors import Failure, OodgateError
from oodgate.extraction.dead_frames import refuse_dead_frames
from oodgate.extraction.duplicates import SKETCH_WIDTH, sketch, thumbnails_in
from oodgate.extraction.looks import LOOKS_WIDTH, looks_of
from oodgate.extraction.runner import ProgressRunner
from oodgate.imaging.decode import Pixels
from oodgate_detectors.features import Features
from oodgate_detectors.store import FeatureStore


class Row(NamedTuple):
    pooled: Tensor
    stage: Tensor
    reference: Tensor
    sketch: Tensor
    looks: Tensor


@dataclass(frozen=True)
class Extracted:
    """The features of a set, with a row for each image that could be read."""

    paths: list[Path]
    store: FeatureStore
    sketches: Tensor
    looks: Tensor

    def __len__(self) -> int:
        return len(self.store)

    @cached_property
    def predicted(self) -> NDArray[np.int64]:
        return np.concatenate([features.logits.argmax(1).numpy() for features in self.chunks()])

    def refuse_dead_frames(self) -> None:
        refuse_dead_frames(self.paths, self.looks, thumbnails_in(self.sketches))

    def features(self) -> Features:
        return self.store.read(torch.arange(len(self)))

    def chunks(self, rows: Tensor | None = None) -> Iterable[Features]:
        return self.store.chunks(torch.arange(len(self)) if rows is None else rows)


def extract(runner: ProgressRunner, paths: list[Path], title: str) -> Extracted:
    extracted = _collect(runner, runner.files(paths, row_reader(runner), title), len(paths))
    if not extracted:
        raise OodgateError(f"None of the {len(paths)} files for '{title}' is a readable image.")
    return extracted


def extract_pixels(runner: ProgressRunner, images: Iterable[Pixels], count: int, title: str) -> Extracted:
    rows = runner.images(images, count, row_reader(runner), title)
    extracted = _collect(runner, ((Path(), row) for row in rows), count)
    if len(extracted) < count:
        raise OodgateError(f"The model gave no finite output for some of the made-up images for '{title}'.")
    return extracted


def decoded(runner: ProgressRunner, paths: list[Path], title: str) -> list[Pixels]:
    """Returns the images as the model sees them."""
    results = runner.files(paths, lambda tasks, _: [task.decoded.cpu().numpy() for task in tasks], title)
    return [pixels for _, pixels in results if not isinstance(pixels, Failure)]


def row_reader(runner: ProgressRunner) -> Read[Row]:
    def read(tasks: list[Task], encoded: Encoded) -> list[Row | Failure]:
        pixels = stacked([task.decoded for task in tasks], encoded.pooled.device)
        extras = sketch(pixels, encoded.pooled), looks_of(pixels, runner.backend.classifier.preprocessing)
        finite = (encoded.pooled.sum(1) + encoded.stage.sum(1) + encoded.reference.sum(1)).isfinite().tolist()
        rows = map(
            Row, *(part.cpu() for part in (encoded.pooled, encoded.stage, encoded.reference, *extras)), strict=True
        )
        return [row if is_finite else NOT_FINITE for row, is_finite in zip(rows, finite, strict=True)]

    return read


def _collect(runner: ProgressRunner, results: Iterable[tuple[Path, Row | Failure]], most: int) -> Extracted:
    head = runner.backend.classifier.head
    paths, store, sketches = list[Path](), FeatureStore(head), torch.empty(most, SKETCH_WIDTH)
    looks = torch.empty(most, LOOKS_WIDTH)
    for path, row in results:
        if isinstance(row, Row):
            sketches[len(paths)], looks[len(paths)] = row.sketch, row.looks
            paths.append(path)
            store.append(Features(row.pooled[None], row.stage[None], head, row.reference[None]))
    return Extracted(paths, store, sketches[: len(paths)], looks[: len(paths)])
