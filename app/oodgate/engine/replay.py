"""Running the check pictures through a backend, and measuring how far its results are from the expected ones."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from oodgate.engine.backends import Backend
from oodgate.engine.runner import Runner
from oodgate.engine.runtimes.base import Encoded
from oodgate.engine.task import Task
from oodgate.errors import Failure, ModelError
from oodgate.imaging.decode import decode
from oodgate.imaging.files import read_image
from oodgate.model.stored import AnyClassifier

PICTURES = sorted((Path(__file__).parent / "pictures").glob("*.jpg"))

# In deviations. With normal scores, a shift of this size takes 5% false alarms to 5.5%, and this much noise to 5.1%.
MOST_SHIFT, MOST_RMS = 0.05, 0.1
_NEAR_DEVIATIONS = 16


class Drift(NamedTuple):
    """How far scores have moved, in standard deviations of the calibration scores."""

    rms: float
    shift: float

    @classmethod
    def between(cls, scores: Tensor, expected: Tensor, calibration_scores: Sequence[float]) -> Drift:
        calibration = torch.tensor(calibration_scores, dtype=torch.float64)
        deviation = calibration.std().clamp(min=1e-12)
        # The pictures can lie far beyond a bundle's own images, where the error of a squared distance is larger by the
        # root of that distance. What counts is the error near the threshold, so theirs is scaled down to that.
        remoteness = (expected - calibration.median()).abs() / (_NEAR_DEVIATIONS * deviation)
        errors = (scores - expected) / (deviation * remoteness.clamp(min=1).sqrt())
        return cls(float(errors.square().mean().sqrt()), float(errors.mean()))

    @property
    def harmless(self) -> bool:
        return self.rms <= MOST_RMS and abs(self.shift) <= MOST_SHIFT  # false for NaN

    def __str__(self) -> str:
        return f"{self.rms:.3f} deviations rms and {self.shift:+.3f} in the mean"


def replay(backend: Backend) -> Iterator[tuple[list[int], Encoded]]:
    """Batches of features, each with the numbers of its pictures. The first has every picture once, in order.

    That one goes the way of a request. The rest try each separately compiled batch size.
    """

    def read(tasks: list[Task], encoded: Encoded) -> list[tuple[Tensor, ...] | Failure]:
        return list(zip([task.decoded for task in tasks], *encoded, strict=True))

    with Runner(backend, decoders=1) as runner:
        results = list(runner.run(PICTURES, read))
    rows = [result for result in results if not isinstance(result, Failure)]
    if len(rows) < len(results):
        raise ModelError(f"A check picture failed: {next(r.message for r in results if isinstance(r, Failure))}")
    pixels, *columns = zip(*rows, strict=True)
    yield list(range(len(PICTURES))), Encoded(*map(torch.stack, columns))
    if len(backend.runtime.batch_sizes) > 1:
        for size in backend.runtime.batch_sizes:
            numbers = [row % len(PICTURES) for row in range(size)]
            yield numbers, backend.runtime.encode([pixels[number] for number in numbers])


def plain_features(classifier: AnyClassifier, files: Sequence[Path]) -> Encoded:
    """By Pillow and plain fp32 torch on the CPU, which is the standard that every other way is held to."""
    pixels = (torch.tensor(decode(read_image(file), classifier.preprocessing)) for file in files)
    rows = [classifier.backbone(image[None]) for image in pixels]
    return Encoded.of(*map(torch.cat, zip(*rows, strict=True)))


def feature_error(backend: Backend, expected: Encoded) -> float:
    """The worst batch's error in the pictures' features, as a share of how much those differ between pictures."""
    errors = []
    for numbers, encoded in replay(backend):
        for name in "pooled", "stage", "reference":
            actual, wanted = getattr(encoded, name), getattr(expected, name)
            error = (actual.cpu() - wanted[numbers]).square().sum(1).mean()
            spread = (wanted - wanted.mean(0)).square().sum(1).mean()
            errors.append((error / spread.clamp(min=1e-24)).sqrt())
    return float(torch.stack(errors).max())
