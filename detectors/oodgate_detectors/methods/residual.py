"""Residual: the length of the part of z - o that lies outside the fit set's principal subspace.

z is the feature vector before the last linear layer, and W and b are that layer's weights and bias.
o = -pinv(W) b is the point at which every logit is zero. The subspace is spanned by the top eigenvectors of the mean
of (z - o)(z - o)' over the fit set.

Wang et al., 2022: https://arxiv.org/abs/2203.10807
"""

from typing import Self

from torch import Tensor

from oodgate_detectors.detector import Detector
from oodgate_detectors.features import Features
from oodgate_detectors.fitset import FitSet


class Residual(Detector):
    name = "residual"
    origin: Tensor
    basis: Tensor

    @classmethod
    def fit(cls, data: FitSet) -> Self:
        return cls.about(data.store.head.origin, data)

    @classmethod
    def about(cls, origin: Tensor, data: FitSet) -> Self:
        spectrum = data.pooled.about(origin)
        classes, width = data.head.weight.shape
        # The published sizes are for 1,000 classes. Few classes fill fewer directions.
        preferred = min(1000 if width >= 2048 else 512 if width >= 768 else width // 2, 256 + classes)
        size = data.subspace_size("dim", data.options.dim, preferred, spectrum.rank)
        return cls(origin, spectrum.vectors[:, :size].contiguous())

    def split(self, pooled: Tensor) -> tuple[Tensor, Tensor]:
        """The coordinates inside the subspace, and the vector left outside it."""
        shifted = pooled - self.origin
        inside = shifted @ self.basis
        return inside, shifted - inside @ self.basis.T

    def score(self, x: Features) -> Tensor:
        return self.split(x.pooled)[1].norm(dim=1)
