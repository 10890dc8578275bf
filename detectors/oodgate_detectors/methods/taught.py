"""`auto`, and what a person's answers have added to it.

z is an image's vector in the `View`, and k(z, z') = exp(1.5 (z . z' - 1)). A kernel ridge regression on the fit images
and the answered ones gives a value v for each class, and one for "unknown". The score is
3 max(v_unknown, 0) - max v_class + c auto. Without the last term, kinds that were never shown would be caught less.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from oodgate_detectors.detector import Detector
from oodgate_detectors.features import Features
from oodgate_detectors.methods.auto import Auto
from oodgate_detectors.methods.kernel import ReferenceKernel
from oodgate_detectors.store import CHUNK_ROWS
from oodgate_detectors.view import View

_SHARPNESS = 1.5
_UNKNOWN_WEIGHT = 3.0
_AUTO_WEIGHT, _AUTO_WEIGHT_WITH_REFERENCE = 0.3, 0.6
_LEAST_RESEMBLANCE = 0.2


class Values(NamedTuple):
    """What the regression makes of each image. 1 is plainly so, and 0 not at all."""

    known: Tensor  # that of the likeliest class
    unknown: Tensor

    @classmethod
    def of(cls, columns: Tensor) -> Values:
        """The last column is for unknown images."""
        return cls(columns[:, :-1].amax(1), columns[:, -1])

    def score(self, auto: Auto, auto_scores: Tensor) -> Tensor:
        has_reference = any(isinstance(member, ReferenceKernel) for member in auto.members)
        weight = _AUTO_WEIGHT_WITH_REFERENCE if has_reference else _AUTO_WEIGHT
        return _UNKNOWN_WEIGHT * self.unknown.relu() - self.known + weight * auto_scores


class Taught(Detector):
    name = "taught"
    auto: Auto
    view: tuple[Tensor, Tensor]
    landmarks: Tensor
    coefficients: Tensor  # a column for each named kind, then one for each class, and a last one for unknown images
    kinds: tuple[str, ...]

    def score(self, x: Features) -> Tensor:
        return self.score_and_kind(x)[0]

    def score_and_kind(self, x: Features) -> tuple[Tensor, Tensor]:
        values, kinds = self.values(View(*self.view).vectors(x))
        return values.score(self.auto, self.auto.score(x)), kinds

    def parts(self, x: Features) -> dict[str, Tensor]:
        return self.auto.parts(x) | {self.name: self.values(View(*self.view).vectors(x))[0].unknown}

    def score_vectors(self, vectors: Tensor, auto_scores: Tensor) -> Tensor:
        """The same score, for images of which only these were kept."""
        return self.values(vectors)[0].score(self.auto, auto_scores)

    def values(self, vectors: Tensor) -> tuple[Values, Tensor]:
        """Returns also the number of the kind that each image resembles, counting from 1, or 0 for none."""
        parts = [similarities(part.float(), self.landmarks) @ self.coefficients for part in vectors.split(CHUNK_ROWS)]
        by_kind, by_class = torch.cat(parts).tensor_split([len(self.kinds)], 1)
        return Values.of(by_class), functional.pad(by_kind, (1, 0), value=_LEAST_RESEMBLANCE).argmax(1)


def similarities(vectors: Tensor, landmarks: Tensor) -> Tensor:
    return (vectors @ landmarks.T).sub_(1).mul_(_SHARPNESS).exp_()
