"""Decoupled MaxLogit (Zhang and Xiang, 2023): -(lambda * max_c cos(z, w_c) + |z|)."""

from dataclasses import dataclass
from typing import Self

from torch import Tensor

from oodgate_detectors.detector import Detector
from oodgate_detectors.features import Features
from oodgate_detectors.fitset import FitSet


@dataclass(frozen=True)
class Dml(Detector):
    name = "dml"
    cosine_weight: float
    weight_norms: Tensor

    @classmethod
    def fit(cls, data: FitSet) -> Self:
        return cls(data.options.dml_lambda, data.head.weight.norm(dim=1).clamp(min=1e-12))

    def score(self, x: Features) -> Tensor:
        cosines = x.unit @ x.head.weight.T / self.weight_norms
        return -(self.cosine_weight * cosines.amax(1) + x.pooled.norm(dim=1))
