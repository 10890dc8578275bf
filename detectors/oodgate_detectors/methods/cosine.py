"""Whitened cosine: minus the largest cosine between an image and a class mean, after whitening.

z is the feature vector, u = z / |z|, and m is the mean of u over the fit images. u - m is whitened by the covariance
within classes, as in Mahalanobis++. An angle, unlike a distance, is large for an image that lies between classes.
"""

from typing import Self

from torch import Tensor
from torch.nn import functional

from oodgate_detectors.detector import Detector
from oodgate_detectors.features import Features
from oodgate_detectors.fitset import FitSet
from oodgate_detectors.methods.mahalanobis import Mahalanobis, whitened
from oodgate_detectors.methods.mahalanobis_plus import MahalanobisPlus


class Cosine(Detector):
    name = "cosine"
    mean: Tensor
    whitener: Tensor
    centres: Tensor  # class means, whitened and of length 1

    @classmethod
    def unsuitable(cls, data: FitSet) -> str | None:
        return data.lacks_two_classes

    @classmethod
    def fit(cls, data: FitSet) -> Self:
        by_class = cls._by_class(data)
        return cls(by_class.mean, by_class.whitener, functional.normalize(by_class.centres))

    def directions(self, x: Features) -> Tensor:
        """Whitened, and of length 1."""
        return x.once(functional.normalize, x.once(whitened, self._unit(x), self.mean, self.whitener))

    def score(self, x: Features) -> Tensor:
        return -(self.directions(x) @ self.centres.T).amax(1)

    @classmethod
    def _by_class(cls, data: FitSet) -> Mahalanobis:
        return data.fitted(MahalanobisPlus)

    @staticmethod
    def _unit(x: Features) -> Tensor:
        return x.unit


class ReferenceCosine(Cosine):
    """The same, on the reference encoder's features."""

    name = "reference-cosine"

    @classmethod
    def unsuitable(cls, data: FitSet) -> str | None:
        return super().unsuitable(data) if data.sample(1).reference.numel() else "it needs `fit --reference`"

    @classmethod
    def _by_class(cls, data: FitSet) -> Mahalanobis:
        return Mahalanobis.of(data.moments(cls._unit), data.options.shrinkage)

    @staticmethod
    def _unit(x: Features) -> Tensor:
        return x.reference_unit
