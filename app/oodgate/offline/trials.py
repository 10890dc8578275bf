"""Trying a fit on images made for the purpose, before anyone relies on it."""

import numpy as np
import torch
from numpy.random import Generator
from scipy.special import bdtrc

from oodgate.bundle.manifest import HeatMapCheck
from oodgate.bundle.reader import Bundle
from oodgate.bundle.summary import probe_auroc
from oodgate.engine.runtimes.base import Encoded
from oodgate.engine.task import Task
from oodgate.errors import Failure, OodgateError
from oodgate.imaging.decode import Pixels
from oodgate.model.heatmap import HeatMapper
from oodgate.offline import probes
from oodgate.offline.extraction import extract_pixels
from oodgate.offline.progress import ProgressRunner
from oodgate_detectors.features import Features
from oodgate_detectors.methods.residual import Residual
from oodgate_detectors.state import State, from_state

PHOTOS_NEEDED = 32
_PATCH_SHARE = 0.4  # of each side


def probe_features(runner: ProgressRunner, photos: list[Pixels]) -> Features:
    """As many of each kind as there are photos, in the order of `PROBES`."""
    rng = np.random.default_rng(0)
    images = [make(photo, rng) for make in probes.PROBES.values() for photo in photos]
    return extract_pixels(runner, images, len(images), "Probes").store.read(torch.arange(len(images)))


def refuse_if_useless(bundle: Bundle) -> None:
    active = bundle.manifest.detector
    results = {name: probe_auroc(bundle, name) for name in bundle.manifest.detectors if bundle.probe_scores(name)}
    if active not in results or results[active].low > 50:
        return
    # In the bundle's own order. Ranking them would let the calibration images choose the detector that they calibrate.
    others = [name for name, auroc in results.items() if auroc.low > 50]
    advice = f"Better detectors: {', '.join(others)}." if others else "No other is either: is the model trained?"
    raise OodgateError(
        f"{active} is no better than chance at telling noise, blanks, text and shuffled patches from your images "
        f"(AUROC {results[active].value:.0f}), so no bundle was written. {advice}"
    )


def paste_patch(photo: Pixels, foreign: Pixels, rng: Generator) -> tuple[Pixels, Pixels]:
    """The photo with part of the foreign image somewhere on it, and a mask of where."""
    size = np.array(photo.shape[:2])
    mask, (height, width) = np.zeros(size, np.uint8), (_PATCH_SHARE * size).astype(int)
    top, left = rng.integers(size[0] - height + 1), rng.integers(size[1] - width + 1)
    mask[top : top + height, left : left + width] = 1
    return np.where(mask[..., None], foreign, photo), mask


def heat_map_hits(runner: ProgressRunner, subspace: Residual, cases: list[tuple[Pixels, Pixels]]) -> tuple[int, float]:
    """How often the hottest cell's middle is on the patch, and how often it is on another case's patch."""

    heat_mapper = HeatMapper(runner.backend.classifier.backbone, subspace)

    def read(_tasks: list[Task], encoded: Encoded) -> list[torch.Tensor | Failure | None]:
        return [heat_mapper(feature_map) for feature_map in encoded.maps]

    masks, hits, strays = np.stack([mask for _, mask in cases]), 0, 0
    for case, heat in enumerate(runner.images((image for image, _ in cases), len(cases), read, "Heat map check")):
        if isinstance(heat, torch.Tensor):
            cell = np.array(np.unravel_index(int(heat.argmax()), heat.shape))
            y, x = ((cell + 0.5) * masks.shape[1:] / heat.shape).astype(int)
            hits, strays = hits + int(masks[case, y, x]), strays + int(masks[:, y, x].sum() - masks[case, y, x])
    # Patches cover the middle most often, so a map that always points there would beat their mere area.
    return hits, max(strays / (len(cases) * (len(cases) - 1)), _PATCH_SHARE**2)


def check_heat_map(
    runner: ProgressRunner, subspace: State, tensors: dict[str, torch.Tensor], photos: list[Pixels]
) -> HeatMapCheck:
    """`subspace` is a stored state, which the result keeps only if the map is clearly better than chance."""
    rng, makers = np.random.default_rng(0), (probes.noise, probes.text)
    cases = [paste_patch(photo, make(photo, rng), rng) for make in makers for photo in photos]
    stored = from_state(subspace, tensors.__getitem__)
    assert isinstance(stored, Residual)
    hits, chance = heat_map_hits(runner, stored, cases)
    works = hits >= 2 * chance * len(cases) and bdtrc(hits - 1, len(cases), chance) < 0.001
    return HeatMapCheck(hits, len(cases), round(chance, 3), subspace if works else None)
