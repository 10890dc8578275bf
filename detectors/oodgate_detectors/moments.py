"""Running sums in float64, and the matrices that follow from them."""

from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

_SPARE_DIRECTIONS = 16  # with these, random directions span the range to within rounding


class Spectrum(NamedTuple):
    """Eigenvalues, largest first, and their eigenvectors as columns. Those for a value of 0 may be left out."""

    values: Tensor
    vectors: Tensor

    @classmethod
    def of(cls, symmetric: Tensor, most_rank: int) -> Spectrum:
        """A matrix made from few images has a low rank, and is then solved within its range, which is far quicker."""
        width, size = len(symmetric), most_rank + _SPARE_DIRECTIONS
        if size > width / 2:
            values, vectors = torch.linalg.eigh(symmetric)
            return cls(values.flip(0).clamp(min=0), vectors.flip(1))
        directions = torch.randn(width, size, dtype=symmetric.dtype, generator=torch.Generator().manual_seed(0))
        inside = torch.linalg.qr(symmetric @ directions).Q
        values, vectors = cls.of(inside.T @ symmetric @ inside, size)
        return cls(functional.pad(values, (0, width - size)), inside @ vectors)

    @property
    def rank(self) -> int:
        """The directions that hold more than the rounding noise of float32 features."""
        return int((self.values > 1e-11 * self.values[0]).sum())


class Moments:
    def __init__(self, chunks: Iterable[tuple[Tensor, Tensor]], width: int, classes: int) -> None:
        """`chunks` yields rows and the class of each."""
        self.class_counts = torch.zeros(classes, 1, dtype=torch.float64)
        self.class_sums = torch.zeros(classes, width, dtype=torch.float64)
        self.outer = torch.zeros(width, width, dtype=torch.float64)
        for rows, labels in chunks:
            self.class_counts[:, 0] += labels.bincount(minlength=classes)
            self.class_sums.index_add_(0, labels, rows)
            self.outer.addmm_(rows.T, rows)
        self.count = int(self.class_counts.sum())
        self.mean = self.class_sums.sum(0) / self.count

    def about(self, origin: Tensor) -> Spectrum:
        """That of the mean of (x - origin)(x - origin)^T."""
        offset = self.mean - origin
        second_moment = (self.outer / self.count).addr_(self.mean, -self.mean).addr_(offset, offset)
        return Spectrum.of(second_moment, self.count)

    def about_classes(self, class_means: Tensor) -> Spectrum:
        """The same, with each row taken from the mean of its class."""
        seen = self.class_counts[:, 0] > 0
        cross = (self.class_sums - self.class_counts * class_means / 2)[seen].T @ class_means[seen]
        return Spectrum.of((self.outer - cross - cross.T) / self.count, self.count)

    @property
    def variances(self) -> Tensor:
        return self.outer.diagonal() / self.count - self.mean.square()

    @cached_property
    def principal(self) -> Spectrum:
        return self.about(self.mean)

    def whitener(self, spectrum: Spectrum, shrinkage: float | None) -> Tensor:
        """A such that |xA|^2 is the squared Mahalanobis norm, the covariance being shrunk towards a sphere."""
        width = len(self.mean)
        if shrinkage is None:
            shrinkage = width / (width + 2 * self.count)
        variances = (1 - shrinkage) * spectrum.values + shrinkage * spectrum.values.mean()
        floor = 1e-8 * self.outer.trace() / (self.count * width)  # one image a class leaves no spread at all
        scales, vectors = variances.clamp(min=floor).rsqrt(), spectrum.vectors
        if vectors.shape[1] == width:
            return vectors * scales
        whitener = vectors * (scales - scales[-1])[: vectors.shape[1]] @ vectors.T
        whitener.diagonal().add_(scales[-1])  # the directions that were left out all have the last scale
        return whitener
