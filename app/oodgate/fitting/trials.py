"""Trying a fit on images made for the purpose, before anyone relies on it."""

from pathlib import Path

import numpy as np

from oodgate.bundle.reader import Bundle
from oodgate.bundle.table import Array, CalibrationTable
from oodgate.datasets.files import spread
from oodgate.errors import OodgateError
from oodgate.extraction.features import extract_pixels
from oodgate.extraction.runner import ProgressRunner
from oodgate.imaging.decode import decode
from oodgate.imaging.files import read_image
from oodgate.predictions.judge import Judge
from oodgate.synthetic import probes
from oodgate_detectors.detector import Detector
from oodgate_detectors.features import Features
from oodgate_detectors.quality import auroc_estimate

PHOTOS_NEEDED = 32


def probe_features(runner: ProgressRunner, paths: list[Path]) -> Features:
    """Makes a probe of each kind from each of a few photos, in the order of `PROBES`."""
    rng, preprocessing = np.random.default_rng(0), runner.backend.classifier.preprocessing
    photos = [decode(read_image(path), preprocessing) for path in spread(paths, PHOTOS_NEEDED)]
    images = [make(photo, rng) for make in probes.PROBES.values() for photo in photos]
    return extract_pixels(runner, images, len(images), "Probes").features()


def scores_by_kind(detector: Detector, features: Features | None) -> dict[str, Array]:
    assert features is not None
    return dict(zip(probes.PROBES, np.split(detector.score(features).numpy(), len(probes.PROBES)), strict=True))


def refuse_if_unfit(bundle: Bundle) -> None:
    """Raises if the detector is useless, or if the calibration images cannot support the promise on errors."""
    _refuse_if_useless(bundle.table, bundle.manifest.detector)
    Judge(bundle).terms_for(None, bundle.manifest.error_rate)


def _refuse_if_useless(table: CalibrationTable, active: str) -> None:
    results = {
        name: auroc_estimate(np.array(table.calibration(name).scores), np.concatenate(list(own.probes.values())))
        for name, own in table.detectors.items()
        if own.probes
    }
    if active not in results or results[active].low > 50:
        return
    # In the bundle's own order. Ranking them would let the calibration images choose the detector that they calibrate.
    others = [name for name, auroc in results.items() if auroc.low > 50]
    advice = f"Better detectors: {', '.join(others)}." if others else "No other is either: is the model trained?"
    raise OodgateError(
        f"{active} is no better than chance at telling noise, blanks, text and shuffled patches from your images "
        f"(AUROC {results[active].value:.0f}), so no bundle was written. {advice}"
    )
