"""Many open-set tasks from one labelled set of images, by drawing the known classes again and again."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from oodgate.datasets.files import image_files

_TRAINING_SHARE, _MOST_TRAINING_IMAGES = 0.5, 400


@dataclass(frozen=True)
class Domain:
    """Images of one kind. An image's class is the name of the folder that it is in."""

    folder: Path
    files: list[Path]
    classes: Tensor

    @classmethod
    def read(cls, folder: Path) -> Domain:
        files = image_files(folder)
        _, classes = np.unique([file.parent.name for file in files], return_inverse=True)
        return cls(folder, files, torch.tensor(classes))

    def under(self, name: str) -> Tensor:
        return torch.tensor([file.is_relative_to(self.folder / name) for file in self.files])


@dataclass(frozen=True)
class Task:
    """Each mask has an entry for every image of the domain."""

    domain: Domain
    name: str
    training: Tensor  # these train the classifier and fit the detectors
    unknown: Tensor

    @property
    def known(self) -> Tensor:
        """Images of known classes that neither has seen."""
        return ~(self.training | self.unknown)

    @property
    def labels(self) -> Tensor:
        """The classifier's own number for each image's class. It means nothing for an unknown image."""
        return torch.searchsorted(self.domain.classes[self.training].unique(), self.domain.classes)


def tasks_of(domain: Domain, draws: int) -> Iterator[Task]:
    if domain.under("train").any() and domain.under("unknown").any():
        yield Task(domain, "as given", domain.under("train"), domain.under("unknown"))
    for seed in range(draws):
        yield _drawn(domain, seed)


def _drawn(domain: Domain, seed: int) -> Task:
    rng, count = np.random.default_rng(seed), len(domain.classes.unique())
    known = rng.permutation(count)[: max(2, round(count * rng.uniform(0.55, 0.8)))]
    training = torch.zeros(len(domain.files), dtype=torch.bool)
    for number in known:
        rows = rng.permutation(np.flatnonzero(domain.classes == number))
        training[rows[: min(round(_TRAINING_SHARE * len(rows)), _MOST_TRAINING_IMAGES // len(known))]] = True
    return Task(domain, f"draw {seed}", training, ~torch.isin(domain.classes, torch.tensor(known)))
