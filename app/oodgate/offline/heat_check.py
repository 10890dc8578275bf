"""Scaling the heat map against calibration images, and testing whether it finds a pasted patch."""

from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator
from scipy.special import bdtrc
from torch import Tensor

from oodgate.bundle.manifest import HEAT_SCALE, HeatMapCheck
from oodgate.engine.runtimes.base import Encoded
from oodgate.engine.task import Task
from oodgate.errors import Failure
from oodgate.imaging.decode import Pixels
from oodgate.model.heatmap import HeatMapper, HeatScale
from oodgate.offline import probes
from oodgate.offline.extraction import spread
from oodgate.offline.progress import ProgressRunner
from oodgate_detectors.state import State

_SCALING_PHOTOS, _PATCHED_PHOTOS = 64, 32
_PATCH_SHARE = 0.4  # of each side


def heat_scale(runner: ProgressRunner, mapper: HeatMapper, paths: list[Path]) -> tuple[HeatScale | None, list[Pixels]]:
    """None if the model has no grid. Also the photos that were used."""

    def read(tasks: list[Task], encoded: Encoded) -> list[tuple[Pixels, Tensor | None] | Failure]:
        return [(task.decoded.cpu().numpy(), mapper.raw(maps)) for task, maps in zip(tasks, encoded.maps, strict=True)]

    results = runner.files(spread(paths, _SCALING_PHOTOS), read, "Photos for the heat map")
    rows = [row for _, row in results if not isinstance(row, Failure)]
    maps = [heat for _, heat in rows if heat is not None]
    return HeatScale.of(torch.stack(maps)) if maps else None, [photo for photo, _ in rows]


def scale_table(scale: HeatScale | None) -> dict[str, Tensor]:
    """Its part of a bundle's calibration file."""
    return {HEAT_SCALE: torch.stack(scale)} if scale else {}


def check_heat_map(runner: ProgressRunner, mapper: HeatMapper, subspace: State, photos: list[Pixels]) -> HeatMapCheck:
    """The result keeps the mapper's `subspace` only if the map is clearly better than chance."""
    rng, makers, photos = np.random.default_rng(0), (probes.noise, probes.text), spread(photos, _PATCHED_PHOTOS)
    cases = [_with_patch(photo, make(photo, rng), rng) for make in makers for photo in photos]
    hits, chance = _hits(runner, mapper, cases)
    works = hits >= 2 * chance * len(cases) and bdtrc(hits - 1, len(cases), chance) < 0.001
    return HeatMapCheck(hits, len(cases), round(chance, 3), subspace if works else None)


def _with_patch(photo: Pixels, foreign: Pixels, rng: Generator) -> tuple[Pixels, Pixels]:
    """The photo with part of the foreign image somewhere on it, and a mask of where."""
    size = np.array(photo.shape[:2])
    mask, (height, width) = np.zeros(size, np.uint8), (_PATCH_SHARE * size).astype(int)
    top, left = rng.integers(size[0] - height + 1), rng.integers(size[1] - width + 1)
    mask[top : top + height, left : left + width] = 1
    return np.where(mask[..., None], foreign, photo), mask


def _hits(runner: ProgressRunner, mapper: HeatMapper, cases: list[tuple[Pixels, Pixels]]) -> tuple[int, float]:
    """How often the hottest cell's middle is on the patch, and how often it is on another case's patch."""

    def read(_tasks: list[Task], encoded: Encoded) -> list[Tensor | Failure | None]:
        return [mapper(feature_map) for feature_map in encoded.maps]

    masks, hits, strays = np.stack([mask for _, mask in cases]), 0, 0
    for case, heat in enumerate(runner.images((image for image, _ in cases), len(cases), read, "Heat map check")):
        if isinstance(heat, Tensor):
            cell = np.array(np.unravel_index(int(heat.argmax()), heat.shape))
            y, x = ((cell + 0.5) * masks.shape[1:] / heat.shape).astype(int)
            hits, strays = hits + int(masks[case, y, x]), strays + int(masks[:, y, x].sum() - masks[case, y, x])
    # Patches cover the middle most often, so a map that always points there would beat their mere area.
    return hits, max(strays / (len(cases) * (len(cases) - 1)), _PATCH_SHARE**2)
