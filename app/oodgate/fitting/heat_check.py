"""Scaling the heat map against calibration images, and testing whether it finds a pasted patch."""

from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator
from scipy.special import bdtrc
from torch import Tensor

from oodgate.bundle.manifest import HeatMapCheck
from oodgate.datasets.files import spread
from oodgate.engine.runtimes.base import Encoded
from oodgate.engine.task import Task
from oodgate.errors import Failure
from oodgate.extraction.runner import ProgressRunner
from oodgate.imaging.decode import Pixels
from oodgate.model.heatmap import HeatMapper, HeatScale
from oodgate.synthetic import probes
from oodgate_detectors.fitset import FitSet
from oodgate_detectors.methods.residual import Residual
from oodgate_detectors.state import State, from_state, to_state

_SCALING_PHOTOS, _PATCHED_PHOTOS = 64, 32
_PATCH_SHARE = 0.4  # of each side


def heat_scale(runner: ProgressRunner, mapper: HeatMapper, paths: list[Path]) -> tuple[HeatScale | None, list[Pixels]]:
    """Returns the scale, or None if the model has no grid, and the photos that were used."""

    def read(tasks: list[Task], encoded: Encoded) -> list[tuple[Pixels, Tensor | None] | Failure]:
        return [(task.decoded.cpu().numpy(), mapper.raw(maps)) for task, maps in zip(tasks, encoded.maps, strict=True)]

    results = runner.files(spread(paths, _SCALING_PHOTOS), read, "Photos for the heat map")
    rows = [row for _, row in results if not isinstance(row, Failure)]
    maps = [heat for _, heat in rows if heat is not None]
    return HeatScale.of(torch.stack(maps)) if maps else None, [photo for photo, _ in rows]


def fit_heat_map(
    runner: ProgressRunner, data: FitSet, tensors: dict[str, Tensor], paths: list[Path]
) -> tuple[HeatMapCheck, HeatScale | None]:
    """Scales and tests it on calibration images, since fit images have almost no residual."""
    state = to_state(data.fitted(Residual), tensors)
    subspace, backbone = from_state(state, tensors.__getitem__), runner.backend.classifier.backbone
    assert isinstance(subspace, Residual)
    scale, photos = heat_scale(runner, HeatMapper(backbone, subspace), paths)
    return _check(runner, HeatMapper(backbone, subspace, scale), state, photos), scale


def _check(runner: ProgressRunner, mapper: HeatMapper, subspace: State, photos: list[Pixels]) -> HeatMapCheck:
    """The result keeps the mapper's `subspace` only if the map is clearly better than chance."""
    rng, makers, photos = np.random.default_rng(0), (probes.noise, probes.text), spread(photos, _PATCHED_PHOTOS)
    cases = [_with_patch(photo, make(photo, rng), rng) for make in makers for photo in photos]
    hits, chance = _hits(runner, mapper, cases)
    works = hits >= 2 * chance * len(cases) and bdtrc(hits - 1, len(cases), chance) < 0.001
    return HeatMapCheck(hits, len(cases), round(chance, 3), subspace if works else None)


def _with_patch(photo: Pixels, foreign: Pixels, rng: Generator) -> tuple[Pixels, Pixels]:
    """Returns the photo with part of the foreign image somewhere on it, and a mask of where."""
    size = np.array(photo.shape[:2])
    mask, (height, width) = np.zeros(size, np.uint8), (_PATCH_SHARE * size).astype(int)
    top, left = rng.integers(size[0] - height + 1), rng.integers(size[1] - width + 1)
    mask[top : top + height, left : left + width] = 1
    return np.where(mask[..., None], foreign, photo), mask


def _hits(runner: ProgressRunner, mapper: HeatMapper, cases: list[tuple[Pixels, Pixels]]) -> tuple[int, float]:
    """Returns how often the hottest cell's middle is on the patch, and how often it is on another case's."""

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
