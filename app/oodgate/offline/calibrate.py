"""Setting a threshold: for a new fit, or anew for an old one."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import msgspec
import torch
from safetensors.torch import save_file
from torch import Tensor

from oodgate.bundle.manifest import CALIBRATION, FINGERPRINTS, Manifest, Promise
from oodgate.bundle.reader import Bundle
from oodgate.bundle.writer import check_destination, drafting, seal
from oodgate.engine.runtimes.choice import load_detectors, runtime_for_bundle
from oodgate.errors import BundleError, ModelError
from oodgate.offline.checks import refuse_if_useless
from oodgate.offline.duplicates import Fingerprints
from oodgate.offline.extraction import Extracted, extract
from oodgate.offline.files import folder_of_images
from oodgate.offline.runner import running, say
from oodgate_detectors.calibration import CONFIDENCE, Calibration, threshold_rank
from oodgate_detectors.detector import Detector
from oodgate_detectors.features import Features


def calibrate(
    source: Path,
    images: Path | None,
    detector: str | None,
    false_alarm_rate: float | None,
    device: str,
    out: Path,
    force: bool,
) -> Manifest:
    bundle = Bundle.open(source)
    check_destination(out, force)
    manifest = bundle.manifest
    detector, rate = detector or manifest.detector, false_alarm_rate or manifest.promise.false_alarm_rate
    if detector not in manifest.detectors:
        raise BundleError(f"The bundle has no detector {detector!r}. It holds: {', '.join(manifest.detectors)}.")

    scores = {name: torch.tensor(values) for name, values in bundle.scores.items()}
    if images:
        files = folder_of_images(images)
        threshold_rank(len(files), rate)
        with running(runtime_for_bundle(bundle, device)) as runner:
            extracted = extract(runner, files, "Calibration images")
        rows = usable_rows(extracted, Fingerprints.load(source / FINGERPRINTS), rate)
        scores |= calibration_scores(load_detectors(bundle), extracted.chunks(rows))

    promise = promise_for(scores, detector, rate)
    samples = msgspec.structs.replace(manifest.samples, calibration=promise.n)
    with drafting(out, force) as draft:
        bundle.copy_to(draft)
        save_file(scores, draft / CALIBRATION)
        sealed = seal(draft, msgspec.structs.replace(manifest, detector=detector, promise=promise, samples=samples))
        refuse_if_useless(sealed)
    return sealed.manifest


def usable_rows(candidates: Extracted, fit_images: Fingerprints, false_alarm_rate: float) -> Tensor:
    rows = fit_images.novel(candidates.sketches)
    if dropped := len(candidates) - len(rows):
        say(f"Left out {dropped} calibration images that duplicate, or nearly duplicate, a fit image or each other.")
    threshold_rank(len(rows), false_alarm_rate)
    return rows


def calibration_scores(detectors: dict[str, Detector], chunks: Iterable[Features]) -> dict[str, Tensor]:
    """Each detector's sorted scores and parts, by their names in the bundle."""
    pieces = defaultdict(list)
    for features in chunks:
        for name, detector in detectors.items():
            pieces[f"{name}/scores"].append(detector.score(features))
            for part, values in detector.parts(features).items():
                pieces[f"{name}/parts/{part}"].append(values)
    return {name: torch.cat(values).sort().values for name, values in pieces.items()}


def promise_for(scores: dict[str, Tensor], detector: str, false_alarm_rate: float) -> Promise:
    if not (values := scores[f"{detector}/scores"]).isfinite().all():
        raise ModelError(f"{detector} gives scores that are not finite with this model. Choose another detector.")
    threshold = Calibration(values.tolist()).threshold(false_alarm_rate)
    return Promise(false_alarm_rate, CONFIDENCE, threshold.gamma, threshold.k, threshold.n)
