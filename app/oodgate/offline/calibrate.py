"""Setting a new threshold for an old fit."""

from dataclasses import dataclass
from pathlib import Path

import msgspec
import torch
from safetensors.torch import save_file
from torch import Tensor

from oodgate.bundle.manifest import CALIBRATION, DOUBT, FINGERPRINTS, REFERENCE_FOLDER, BackendRecord, Manifest, Promise
from oodgate.bundle.reader import Bundle, calibration_in
from oodgate.bundle.writer import drafting, seal
from oodgate.engine.backends import Needs
from oodgate.engine.devices import resolve_device
from oodgate.engine.selection import backend_for_calibrating
from oodgate.engine.stored_detectors import load_detectors, load_heat_mapper
from oodgate.errors import BundleError, ModelError, OodgateError
from oodgate.model import networks
from oodgate.model.classifier import Classifier
from oodgate.model.reference import save_reference
from oodgate.offline.calibration_set import CalibrationSet
from oodgate.offline.classifier_checks import wrong_order
from oodgate.offline.duplicates import Fingerprints
from oodgate.offline.extraction import Extracted, extract
from oodgate.offline.heat_check import heat_scale, scale_table
from oodgate.offline.image_sets import ImageSet
from oodgate.offline.labelling import labels_of, refuse_strangers, refuse_unlabelled
from oodgate.offline.progress import ProgressRunner, say
from oodgate.offline.review import Review, beyond_chance
from oodgate.offline.trials import refuse_if_useless
from oodgate_detectors.calibration import CONFIDENCE, threshold_rank

Table = dict[str, Tensor]  # the arrays of a bundle's calibration file


@dataclass(frozen=True, kw_only=True)
class CalibrateRequest:
    """None keeps what the bundle has."""

    bundle: Path
    out: Path
    images: Path | None = None
    detector: str | None = None
    false_alarm_rate: float | None = None
    error_rate: float | None = None  # 0 withdraws the promise
    duplicate_similarity: float | None = None
    trust_images: bool = False
    bundle_weights: bool = False
    device: str = "auto"
    force: bool = False


def calibrate(request: CalibrateRequest) -> Manifest:
    with drafting(request.out, force=request.force) as draft:
        return _calibrate(Bundle.open(request.bundle).copy_to(draft), request)


def _calibrate(bundle: Bundle, request: CalibrateRequest) -> Manifest:
    manifest, draft = bundle.manifest, bundle.path
    detector = request.detector or manifest.detector
    rate = request.false_alarm_rate or manifest.promise.false_alarm_rate
    error_rate = manifest.error_rate if request.error_rate is None else request.error_rate or None
    if detector not in manifest.detectors:
        raise BundleError(f"The bundle has no detector {detector!r}. It holds: {', '.join(manifest.detectors)}.")

    table = {name: torch.tensor(values) for name, values in bundle.table.items()}
    if request.images:
        images = ImageSet.read(request.images)
        if error_rate:
            refuse_unlabelled(images)
        # A bundle that was fitted without it ranks its answers by the classifier's own margin.
        states = manifest.detectors | {DOUBT: manifest.detectors.get(DOUBT, {"method": DOUBT})}
        manifest = msgspec.structs.replace(manifest, detectors=states)
        extracted, new_rows, backend = _scored(Bundle(bundle.path, manifest), images, request, rate)
        table |= new_rows
        manifest = msgspec.structs.replace(manifest, calibrated_with=backend)
    promise = promise_for(table, detector, rate)
    say(f"Old threshold: {manifest.promise.threshold:.6g} for {manifest.detector}.")
    say(f"New threshold: {promise.threshold:.6g} for {detector}.")
    if request.images:
        _refuse_strange_images(bundle, extracted, table, request, rate)

    distinct = len(calibration_in(table, detector).views[0])
    samples = msgspec.structs.replace(manifest.samples, calibration=distinct)
    save_file(table, draft / CALIBRATION)
    if request.bundle_weights:
        manifest = _with_weights(Bundle(bundle.path, manifest), draft)
    changes = {"detector": detector, "promise": promise, "error_rate": error_rate, "samples": samples}
    sealed = seal(draft, msgspec.structs.replace(manifest, **changes))
    refuse_if_useless(sealed)
    sealed.error_bound()
    return sealed.manifest


def promise_for(table: Table, detector: str, false_alarm_rate: float) -> Promise:
    if not table[f"{detector}/scores"].isfinite().all():
        raise ModelError(f"{detector} gives scores that are not finite with this model. Choose another detector.")
    threshold = calibration_in(table, detector).threshold(false_alarm_rate)
    return Promise(false_alarm_rate, CONFIDENCE, threshold.value, threshold.k, threshold.n)


def _with_weights(bundle: Bundle, draft: Path) -> Manifest:
    """Adds to the draft whichever weights the bundle left on the hub."""
    model, reference = bundle.manifest.model, bundle.manifest.reference
    if not model.bundled:
        model = Classifier.from_bundle(bundle).save_weights(draft)
    if reference and not reference.bundled:
        folder = draft / REFERENCE_FOLDER
        reference = save_reference(networks.recorded(reference, folder), reference, folder)
    return msgspec.structs.replace(bundle.manifest, model=model, reference=reference)


def _scored(
    bundle: Bundle, images: ImageSet, request: CalibrateRequest, rate: float
) -> tuple[Extracted, Table, BackendRecord]:
    threshold_rank(len(images.paths), rate)
    classifier = Classifier.from_bundle(bundle)
    refuse_strangers(images, classifier.names)
    needs = Needs(device=resolve_device(request.device, bundle.manifest.precision))
    backend = backend_for_calibrating(classifier, needs, bundle.int8_model)
    with ProgressRunner(backend) as runner:
        extracted = extract(runner, images.paths, "Calibration images")
        if not request.trust_images:
            extracted.refuse_dead_frames()
        fit_images = Fingerprints.load(bundle.path / FINGERPRINTS, request.duplicate_similarity)
        chosen = CalibrationSet.apart_from(fit_images, extracted, rate)
        mapper = load_heat_mapper(bundle, classifier.backbone)
        scale = heat_scale(runner, mapper, chosen.distinct_paths)[0] if mapper else None
    labels = labels_of(images, extracted.paths, classifier.names, extracted.predicted)
    problem = wrong_order(classifier.names.labels, labels, extracted.predicted)
    if problem:
        say(problem)
    table = chosen.table(load_detectors(bundle), backend, labels)
    return extracted, table | scale_table(scale), backend.record


def _refuse_strange_images(
    bundle: Bundle, extracted: Extracted, table: Table, request: CalibrateRequest, rate: float
) -> None:
    detector, promised = bundle.manifest.detector, bundle.manifest.promise.false_alarm_rate
    scores, new = table[f"{detector}/scores"].double().numpy(), calibration_in(table, detector)
    review = Review(bundle, extracted.paths, extracted.predicted, scores, new.threshold(rate).value)
    say(
        f"The old bundle rejects {review.rejected / len(scores):.1%} of the {len(scores)} new images, "
        f"and promised at most {100 * promised:g}%."
    )
    if not request.trust_images and beyond_chance(bundle.calibration(detector).threshold(promised), new):
        raise OodgateError(
            "That is more than chance explains, so no bundle was written. Either your images have changed, or some "
            "of these should be rejected, and calibrating on them would teach the gate to accept their like.\n"
            f"Look at {review.write_beside(request.out)}\n"
            "Remove any image that does not belong. If they all do, run this again with --trust-images."
        )
