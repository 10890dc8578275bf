"""Deep nearest neighbours: the distance from z / |z| to its k-th nearest among the fit images' own.

z is the feature vector before the last linear layer.

Sun et al., 2022: https://proceedings.mlr.press/v162/sun22d.html
"""

from typing import Self

from torch import Tensor

from oodgate_detectors import DetectorError
from oodgate_detectors.detector import Detector
from oodgate_detectors.features import Features
from oodgate_detectors.fitset import FitSet

MAX_BANK = 10_000
_NEIGHBOURS_PER_IMAGE = 150 / 200_000


class Knn(Detector):
    name = "knn"
    bank: Tensor
    neighbours: int

    @classmethod
    def fit(cls, data: FitSet) -> Self:
        bank = data.sample(MAX_BANK).unit
        neighbours = data.options.neighbours or max(1, round(len(bank) * _NEIGHBOURS_PER_IMAGE))
        if neighbours > len(bank):
            raise DetectorError(f"neighbours={neighbours} is more than the {len(bank)} images in the bank.")
        return cls(bank, neighbours)

    def score(self, x: Features) -> Tensor:
        kth = (x.unit @ self.bank.T).topk(self.neighbours).indices[:, -1]
        return (x.unit - self.bank[kth]).norm(dim=1)
