"""Setting a new threshold for an old fit."""

from pathlib import Path

import msgspec
import torch
from safetensors.torch import save_file
from torch import Tensor

from oodgate.bundle.manifest import CALIBRATION, FINGERPRINTS, Manifest, Promise
from oodgate.bundle.reader import Bundle
from oodgate.bundle.writer import check_destination, drafting, seal
from oodgate.engine.backends import Needs
from oodgate.engine.devices import resolve_device
from oodgate.engine.selection import backend_for_calibrating
from oodgate.engine.stored_detectors import load_detectors
from oodgate.errors import BundleError, ModelError
from oodgate.model.classifier import Classifier
from oodgate.offline.calibration_set import CalibrationSet
from oodgate.offline.duplicates import Fingerprints, first_of_each
from oodgate.offline.extraction import extract
from oodgate.offline.files import folder_of_images
from oodgate.offline.progress import ProgressRunner
from oodgate.offline.trials import refuse_if_useless
from oodgate_detectors.calibration import CONFIDENCE, Calibration, threshold_rank


def calibrate(
    source: Path,
    *,
    images: Path | None,
    detector: str | None,
    false_alarm_rate: float | None,
    device: str,
    out: Path,
    force: bool,
) -> Manifest:
    bundle = Bundle.open(source)
    check_destination(out, force=force)
    manifest = bundle.manifest
    detector = detector or manifest.detector
    rate = false_alarm_rate or manifest.promise.false_alarm_rate
    if detector not in manifest.detectors:
        raise BundleError(f"The bundle has no detector {detector!r}. It holds: {', '.join(manifest.detectors)}.")

    table = {name: torch.tensor(values) for name, values in bundle.table.items()}
    if images:
        files = folder_of_images(images)
        threshold_rank(len(files), rate)
        needs = Needs(device=resolve_device(device, manifest.precision))
        backend = backend_for_calibrating(Classifier.from_bundle(bundle), needs, bundle.int8_model)
        with ProgressRunner(backend) as runner:
            extracted = extract(runner, files, "Calibration images")
        chosen = CalibrationSet.apart_from(Fingerprints.load(source / FINGERPRINTS), extracted, rate)
        table |= chosen.table(load_detectors(bundle), backend, images)
        manifest = msgspec.structs.replace(manifest, calibrated_with=backend.record)

    promise = promise_for(table, detector, rate)
    samples = msgspec.structs.replace(manifest.samples, calibration=promise.n)
    with drafting(out, force=force) as draft:
        bundle.copy_to(draft)
        save_file(table, draft / CALIBRATION)
        sealed = seal(draft, msgspec.structs.replace(manifest, detector=detector, promise=promise, samples=samples))
        refuse_if_useless(sealed)
    return sealed.manifest


def promise_for(table: dict[str, Tensor], detector: str, false_alarm_rate: float) -> Promise:
    scores = table[f"{detector}/scores"][first_of_each(table["images/group"])]
    if not scores.isfinite().all():
        raise ModelError(f"{detector} gives scores that are not finite with this model. Choose another detector.")
    threshold = Calibration(scores.tolist()).threshold(false_alarm_rate)
    return Promise(false_alarm_rate, CONFIDENCE, threshold.value, threshold.k, threshold.n)
