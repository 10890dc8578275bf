"""The in-distribution images that detectors are fitted on, read in streaming passes."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol, Self

import torch
from torch import Tensor

from oodgate_detectors import DetectorError
from oodgate_detectors.features import Features, Head
from oodgate_detectors.moments import Moments
from oodgate_detectors.options import Options
from oodgate_detectors.store import CHUNK_ROWS, FeatureStore

MIN_IMAGES = 20
UNLABELLED = -1
_MAX_TUNING_IMAGES, _MAX_TRIAL_IMAGES = 2_000, 20_000


class Fittable(Protocol):
    @classmethod
    def fit(cls, data: FitSet) -> Self: ...


@dataclass(frozen=True)
class FitSet:
    store: FeatureStore
    rows: Tensor  # which rows of the store
    labels: Tensor  # a class for each row; the predicted class stands in for UNLABELLED
    groups: Tensor  # near-duplicates share a number
    options: Options = field(default_factory=Options)
    probes: Features | None = None  # made-up outliers, for choosing between detectors
    outliers: Features | None = None  # the user's own

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def distinct(self) -> int:
        return len(self.groups.unique())

    @cached_property
    def head(self) -> Head:
        return self.store.head.double()

    def fitted[F: Fittable](self, method: type[F]) -> F:
        """The method fitted on this set, once however many detectors build on it."""
        if method not in self._fitted:
            self._fitted[method] = method.fit(self)
        return self._fitted[method]

    @cached_property
    def _fitted(self) -> dict[type, Any]:
        return {}

    def widened(self, features: Features) -> Features:
        """Fitting is done in float64."""
        return Features(features.pooled.double(), features.stage.double(), self.head, features.reference.double())

    def chunks(self) -> Iterator[Features]:
        return map(self.widened, self.store.chunks(self.rows))

    def each(self, value: Callable[[Features], Tensor]) -> Tensor:
        """One pass that keeps a number for each image."""
        # Filled in place: small results kept between large chunks would pin gigabytes of freed heap.
        values = torch.empty(len(self), dtype=torch.float64)
        for part, chunk in zip(values.split(CHUNK_ROWS), self.chunks(), strict=True):
            part.copy_(value(chunk))
        return values

    def sample(self, most: int) -> Features:
        """All the images, or at most so many, evenly spaced. As stored, in float32."""
        return self.store.read(self.rows[:: math.ceil(len(self) / most)])

    def balanced_sample(self, most: int) -> tuple[Features, Tensor]:
        """At most so many images and their classes, taken from the classes in turn so that rare ones stay whole."""
        shuffled = torch.randperm(len(self), generator=torch.Generator().manual_seed(0))
        by_class = shuffled[self._classes[shuffled].argsort(stable=True)]
        classes = self._classes[by_class]
        place_in_class = torch.arange(len(self)) - torch.searchsorted(classes, classes)
        chosen = by_class[place_in_class.argsort(stable=True)[:most]].sort().values
        return self.store.read(self.rows[chosen]), self._classes[chosen]

    @property
    def lacks_two_classes(self) -> str | None:
        """With one class, its Gaussian and that of all images are the same, and their difference is rounding noise."""
        return "it needs fit images of two classes or more" if len(self._classes.unique()) < 2 else None

    def moments(self, view: Callable[[Features], Tensor]) -> Moments:
        chunks = zip(map(view, self.chunks()), self._classes.split(CHUNK_ROWS), strict=True)
        return Moments(chunks, view(self.widened(self.sample(1))).shape[1], len(self.head.bias))

    @cached_property
    def pooled(self) -> Moments:
        return self.moments(lambda x: x.pooled)

    @cached_property
    def unit(self) -> Moments:
        return self.moments(lambda x: x.unit)

    @cached_property
    def _classes(self) -> Tensor:
        return torch.where(self.labels == UNLABELLED, self.each(lambda x: x.logits.argmax(1)).long(), self.labels)

    @cached_property
    def trial(self) -> tuple[FitSet, Features]:
        """A smaller fit set, and images held out of it: a detector scores its own fit images far too low."""
        numbers, group = self.groups.unique(return_inverse=True)
        shuffle = torch.Generator().manual_seed(0)
        held_out = torch.randperm(len(numbers), generator=shuffle)[group] < min(len(numbers) // 5, _MAX_TUNING_IMAGES)
        order = torch.randperm(len(self), generator=shuffle)
        kept, tuning = order[~held_out[order]][:_MAX_TRIAL_IMAGES], order[held_out[order]][:_MAX_TUNING_IMAGES]
        smaller = replace(self, rows=self.rows[kept], labels=self.labels[kept], groups=self.groups[kept])
        return smaller, self.widened(self.store.read(self.rows[tuning]))

    def subspace_size(self, option: str, asked: int | None, preferred: int, rank: int) -> int:
        """A subspace that holds every fit image leaves no residual, so it must stay well under their count and rank."""
        if rank < 4:
            raise DetectorError("The fit images all have nearly the same features. Use more varied images.")
        most = min(self.distinct * 3 // 4, rank - 1)
        if asked is not None and asked > most:
            raise DetectorError(
                f"{option}={asked} is too large for {self.distinct} distinct images whose features span "
                f"{rank} directions. Use at most {most}."
            )
        return asked or min(preferred, self.distinct // 2, rank * 7 // 10)
