"""Trying a fit on images made for the purpose, before anyone relies on it."""

import numpy as np
import torch

from oodgate.bundle.reader import Bundle
from oodgate.bundle.summary import probe_auroc
from oodgate.errors import OodgateError
from oodgate.imaging.decode import Pixels
from oodgate.offline import probes
from oodgate.offline.extraction import extract_pixels
from oodgate.offline.progress import ProgressRunner
from oodgate_detectors.features import Features

PHOTOS_NEEDED = 32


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
