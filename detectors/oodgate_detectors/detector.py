"""The interface of every method."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Self, dataclass_transform

import torch
from torch import Tensor

from oodgate_detectors.features import Features
from oodgate_detectors.fitset import FitSet


@dataclass_transform(frozen_default=True)
class Detector(ABC):
    """A fitted detector. Its fields are its whole state, and their names are part of the bundle format.

    `score` is replayed inside CUDA graphs, so it may not read a tensor's value or let one decide a shape.
    """

    name: ClassVar[str]

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True)(cls)

    @classmethod
    def unsuitable(cls, data: FitSet) -> str | None:
        """Returns why the method cannot be used with this model, if it cannot."""
        return None

    @classmethod
    def fit(cls, data: FitSet) -> Self:
        return cls()

    @abstractmethod
    def score(self, x: Features) -> Tensor:
        """Returns one number an image, higher for more out-of-distribution."""

    def score_and_kind(self, x: Features) -> tuple[Tensor, Tensor]:
        """Returns also the number of the named unknown kind that each image resembles, or 0 for none."""
        scores = self.score(x)
        return scores, torch.zeros_like(scores, dtype=torch.long)

    def parts(self, x: Features) -> dict[str, Tensor]:
        """Returns the quantities that the score is made of, with the same sense as the score."""
        return {self.name: self.score(x)}
