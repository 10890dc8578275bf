"""Finding copies, bursts and video frames, which would void the promise if they lay on both sides of the split.

Two images are near-duplicates when both their features and their layout are alike, compared with the set's own spread.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor
from torch.nn import functional

from oodgate_detectors.calibration import REPEATS_A_FIT_IMAGE

NO_MATCH = -1
_FEATURE_WIDTH, _LAYOUT_SIDE = 128, 4
SKETCH_WIDTH = _FEATURE_WIDTH + 3 * _LAYOUT_SIDE**2
_COMMON_DIRECTIONS = 16, 8  # of the features, and of the layout
_LEAST_GAIN = 0.2
_BLOCK, _ROUNDS = 2048, 16


def sketch(pixels: Tensor, pooled: Tensor) -> Tensor:
    """A random projection of the features, beside a tiny thumbnail."""
    thumbnails = functional.adaptive_avg_pool2d(pixels[:, ::2, ::2].permute(0, 3, 1, 2).float(), _LAYOUT_SIDE)
    return torch.cat([pooled @ _projection(pooled.shape[1], pooled.device), thumbnails.flatten(1)], 1)


def thumbnails_in(sketches: Tensor) -> Tensor:
    return sketches[:, _FEATURE_WIDTH:]


@functools.cache
def _projection(width: int, device: torch.device) -> Tensor:
    # Bundles store the results, and NumPy promises never to change what RandomState draws.
    return torch.tensor(np.random.RandomState(0).randn(width, _FEATURE_WIDTH), dtype=torch.float32, device=device)


@dataclass(frozen=True)
class Fingerprints:
    """Sketches about a centre, in a byte a number. A bundle keeps its fit images', to know them in `calibrate`."""

    centre: Tensor
    codes: Tensor
    similarity: Tensor  # from which two count as near-duplicates
    balance: Tensor | None = None  # applied before comparing; format 1 had none

    @classmethod
    def of(cls, sketches: Tensor, similarity: float) -> Fingerprints:
        centre = sketches.mean(0)
        halves = (sketches - centre).tensor_split([_FEATURE_WIDTH], 1)
        balance = torch.block_diag(*map(_balance, halves, _COMMON_DIRECTIONS, strict=True))
        return cls(centre, _codes((sketches - centre) @ balance), torch.tensor([similarity]), balance)

    @classmethod
    def load(cls, path: Path, similarity: float | None = None) -> Fingerprints:
        stored = cls(**load_file(path))
        return stored if similarity is None else replace(stored, similarity=torch.tensor([similarity]))

    def save(self, path: Path) -> None:
        save_file(vars(self), path)

    @property
    def _least_cosine(self) -> Tensor:
        """Balancing about doubles the distance between near-duplicates. Copies differ by rounding."""
        cosine = self.similarity if self.balance is None else 2 * self.similarity - 1
        return cosine.clamp(max=0.9995)

    def groups(self) -> Tensor:
        """A number for each image, shared by all that are linked through near-duplicates."""
        count, shuffle = len(self.codes), torch.Generator().manual_seed(0)
        groups = torch.arange(count)
        # All pairs would take quadratic time. Sorting by random hyperplanes brings like images into the same block.
        for _ in range(_ROUNDS if count > _BLOCK else 1):
            planes = torch.randn(SKETCH_WIDTH, 24, generator=shuffle)
            keys = torch.cat(
                [(part.float() @ planes > 0).float() @ 2.0 ** torch.arange(24) for part in self.codes.split(_BLOCK)]
            )
            rows = keys.argsort().roll(int(torch.randint(_BLOCK, (), generator=shuffle)))
            links = torch.cat([self._links(block) for block in rows.split(_BLOCK)])
            groups = _components(groups[links], count)[groups]
        return groups

    def groups_of_new(self, sketches: Tensor) -> Tensor:
        """A group for each new image, or REPEATS_A_FIT_IMAGE for one that is like any of these."""
        centred = sketches - self.centre
        codes = _codes(centred if self.balance is None else centred @ self.balance)
        # Among themselves they are judged about their own centre. From the fit's, all from a new camera look alike.
        groups = Fingerprints.of(sketches, float(self.similarity)).groups()
        return groups.masked_fill(self.matches(codes, self.codes) != NO_MATCH, REPEATS_A_FIT_IMAGE)

    def matches(self, codes: Tensor, others: Tensor) -> Tensor:
        """Returns for each of the codes the row of the likest near-duplicate among the others, or NO_MATCH."""
        new = functional.normalize(codes.float())
        best, rows = self._least_cosine.expand(len(new)), torch.full([len(new)], NO_MATCH)
        for first in range(0, len(others), _BLOCK):
            known = functional.normalize(others[first : first + _BLOCK].float())
            cosines, own = map(torch.cat, zip(*((part @ known.T).max(1) for part in new.split(_BLOCK)), strict=True))
            best, rows = best.maximum(cosines), torch.where(cosines >= best, first + own, rows)
        return rows

    def _links(self, rows: Tensor) -> Tensor:
        """Pairs that join up the block's groups: one for each row, however many are alike."""
        vectors = functional.normalize(self.codes[rows].float())
        local = _components((vectors @ vectors.T >= self._least_cosine).nonzero(), len(rows))
        leaders = torch.zeros_like(rows).scatter_(0, local, rows)
        return torch.stack([rows, leaders[local]], 1)


def matches_among(sketches: Tensor, others: Tensor, similarity: float) -> Tensor:
    """As `Fingerprints.matches`, judged about the centre of both sets, either of which may be small."""
    together = Fingerprints.of(torch.cat([sketches, others]), similarity)
    return together.matches(*together.codes.tensor_split([len(sketches)]))


def first_of_each(groups: Tensor) -> Tensor:
    return torch.from_numpy(np.sort(np.unique(groups.numpy(), return_index=True)[1]))


def joined(groups: Tensor, names: Sequence[str | None]) -> Tensor:
    """The groups, merged wherever two images have the same name."""
    firsts: dict[str, int] = {}
    partners = [firsts.setdefault(name, row) if name else row for row, name in enumerate(names)]
    return _components(torch.stack([groups, groups[partners]], 1), int(groups.max()) + 1)[groups]


def _balance(centred: Tensor, common: int) -> Tensor:
    """A matrix that turns down the few directions in which the set varies most.

    Those tell its classes or backgrounds apart, and after fine-tuning they would make all images of a class alike.
    They are turned down only so far, since in a few videos they are what tells the scenes apart.
    """
    variances, directions = torch.linalg.eigh((centred.T @ centred).double())
    variances = variances.clamp(min=1e-12)
    return (directions * (variances[-1 - common] / variances).sqrt().clamp(_LEAST_GAIN, 1)).float()


def _codes(centred: Tensor) -> Tensor:
    halves = [functional.normalize(half) for half in centred.tensor_split([_FEATURE_WIDTH], 1)]
    return (127 * torch.cat(halves, 1)).round().char()


def _components(pairs: Tensor, count: int) -> Tensor:
    graph = coo_array((np.ones(len(pairs), bool), tuple(pairs.numpy().T)), shape=(count, count))
    return torch.from_numpy(connected_components(graph, directed=False)[1]).long()
