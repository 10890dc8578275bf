"""Finding copies, bursts and video frames, which would void the promise if they lay on both sides of the split.

Two images are near-duplicates when both their features and their layout are alike, compared with the set's own spread.
"""

import functools
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor
from torch.nn import functional

_FEATURE_WIDTH, _LAYOUT_SIDE = 128, 4
SKETCH_WIDTH = _FEATURE_WIDTH + 3 * _LAYOUT_SIDE**2
_BLOCK, _ROUNDS = 2048, 16


def sketch(pixels: Tensor, pooled: Tensor) -> Tensor:
    """A random projection of the features, beside a tiny thumbnail."""
    thumbnails = functional.adaptive_avg_pool2d(pixels[:, ::2, ::2].permute(0, 3, 1, 2).float(), _LAYOUT_SIDE)
    return torch.cat([pooled @ _projection(pooled.shape[1], pooled.device), thumbnails.flatten(1)], 1)


@functools.cache
def _projection(width: int, device: torch.device) -> Tensor:
    # Bundles store the results, and NumPy promises never to change what RandomState draws.
    return torch.tensor(np.random.RandomState(0).randn(width, _FEATURE_WIDTH), dtype=torch.float32, device=device)


@dataclass(frozen=True)
class Fingerprints:
    """Sketches about a centre, in a byte a number. A bundle keeps its fit images', to know them in `calibrate`."""

    centre: Tensor
    codes: Tensor
    similarity: Tensor  # the cosine from which two count as near-duplicates

    @classmethod
    def of(cls, sketches: Tensor, similarity: float) -> "Fingerprints":
        centre = sketches.mean(0)
        return cls(centre, _codes(sketches - centre), torch.tensor([min(similarity, 0.9995)]))  # copies, to rounding

    @classmethod
    def load(cls, path: Path) -> "Fingerprints":
        return cls(**load_file(path))

    def save(self, path: Path) -> None:
        save_file(vars(self), path)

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

    def novel(self, sketches: Tensor) -> tuple[Tensor, Tensor]:
        """The rows of `sketches` that are like none of these images, and the group of each."""
        both = replace(self, codes=torch.cat([self.codes, _codes(sketches - self.centre)]))
        known_groups, new_groups = both.groups().tensor_split([len(self.codes)])
        (rows,) = torch.where(~torch.isin(new_groups, known_groups))
        return rows, new_groups[rows]

    def _links(self, rows: Tensor) -> Tensor:
        """Pairs that join up the block's groups: one for each row, however many are alike."""
        vectors = functional.normalize(self.codes[rows].float())
        local = _components((vectors @ vectors.T >= self.similarity).nonzero(), len(rows))
        leaders = torch.zeros_like(rows).scatter_(0, local, rows)
        return torch.stack([rows, leaders[local]], 1)


def first_of_each(groups: Tensor) -> Tensor:
    return torch.from_numpy(np.sort(np.unique(groups.numpy(), return_index=True)[1]))


def _codes(centred: Tensor) -> Tensor:
    halves = [functional.normalize(half) for half in centred.tensor_split([_FEATURE_WIDTH], 1)]
    return (127 * torch.cat(halves, 1)).round().char()


def _components(pairs: Tensor, count: int) -> Tensor:
    graph = coo_array((np.ones(len(pairs), bool), tuple(pairs.numpy().T)), shape=(count, count))
    return torch.from_numpy(connected_components(graph, directed=False)[1]).long()
