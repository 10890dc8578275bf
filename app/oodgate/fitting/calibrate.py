"""Setting a new threshold for an old fit."""

from pathlib import Path

from msgspec.structs import replace

from oodgate.bundle.manifest import CALIBRATION, DOUBT, FINGERPRINTS, REFERENCE_FOLDER, Manifest
from oodgate.bundle.reader import Bundle
from oodgate.bundle.table import CalibrationTable
from oodgate.bundle.writer import drafting, seal
from oodgate.datasets.agreement import wrong_order
from oodgate.datasets.image_sets import ImageSet
from oodgate.datasets.labelling import labels_of, refuse_strangers, refuse_unlabelled
from oodgate.engine.backends import Needs
from oodgate.engine.devices import resolve_device
from oodgate.engine.selection import backend_for_calibrating
from oodgate.engine.stored_detectors import load_detectors, load_heat_mapper
from oodgate.errors import BundleError, OodgateError
from oodgate.extraction.duplicates import Fingerprints
from oodgate.extraction.features import Extracted, extract
from oodgate.extraction.runner import ProgressRunner
from oodgate.fitting.calibration_set import CalibrationSet, promise_for
from oodgate.fitting.heat_check import heat_scale
from oodgate.fitting.review import Review, beyond_chance
from oodgate.fitting.trials import refuse_if_unfit
from oodgate.model import networks
from oodgate.model.classifier import Classifier
from oodgate.model.reference import save_reference
from oodgate.options import CalibrateOptions, taking
from oodgate.predictions.judge import Judge
from oodgate.progress import say, warn
from oodgate.reports.description import SavedBundle
from oodgate_detectors.calibration import threshold_rank


@taking(CalibrateOptions)
def calibrate(options: CalibrateOptions) -> SavedBundle:
    """Sets a new threshold for the same fit, from new images or from the stored scores."""
    with drafting(Path(options.out), force=options.force) as draft:
        old = Bundle.open(options.bundle).copy_to(draft)
        manifest, table = old.manifest, old.table
        detector = options.detector or manifest.detector
        rate = options.false_alarm_rate or manifest.promise.false_alarm_rate
        error_rate = None if options.error_rate == "none" else options.error_rate or manifest.error_rate
        if detector not in manifest.detectors:
            raise BundleError(f"The bundle has no detector {detector!r}. It holds: {', '.join(manifest.detectors)}.")
        if options.images:
            images = ImageSet.read(options.images)
            if error_rate:
                refuse_unlabelled(images)
            manifest, table = _scored(old, images, options, rate)
        if options.bundle_weights:
            manifest = _with_weights(Bundle(draft, manifest), draft)

        promise = promise_for(table, detector, rate)
        say(f"Old threshold: {manifest.promise.threshold:.6g} for {manifest.detector}.")
        say(f"New threshold: {promise.threshold:.6g} for {detector}.")
        table.save(draft / CALIBRATION)
        samples = replace(manifest.samples, calibration=len(table.calibration(detector).views[0]))
        refuse_if_unfit(
            seal(draft, replace(manifest, detector=detector, promise=promise, error_rate=error_rate, samples=samples))
        )
    return SavedBundle.of(Bundle.open(options.out, verify=False))


def _with_weights(bundle: Bundle, draft: Path) -> Manifest:
    """Adds to the draft whichever weights the bundle left on the hub."""
    model, reference = bundle.manifest.model, bundle.manifest.reference
    if not model.bundled:
        model = Classifier.from_bundle(bundle).save_weights(draft)
    if reference and not reference.bundled:
        folder = draft / REFERENCE_FOLDER
        reference = save_reference(networks.recorded(reference, folder), reference, folder)
    return replace(bundle.manifest, model=model, reference=reference)


def _scored(old: Bundle, images: ImageSet, options: CalibrateOptions, rate: float) -> tuple[Manifest, CalibrationTable]:
    threshold_rank(len(images.paths), rate)
    classifier = Classifier.from_bundle(old)
    refuse_strangers(images, classifier.names)
    needs = Needs(device=resolve_device(options.device, old.manifest.precision))
    backend = backend_for_calibrating(classifier, needs, old.int8_model)
    with ProgressRunner(backend) as runner:
        extracted = extract(runner, images.paths, "Calibration images")
        if not options.trust_images:
            extracted.refuse_dead_frames()
        fit_images = Fingerprints.load(old.path / FINGERPRINTS, options.duplicate_similarity)
        chosen = CalibrationSet.apart_from(fit_images, extracted, rate)
        mapper = load_heat_mapper(old, classifier.backbone)
        scale = heat_scale(runner, mapper, chosen.distinct_paths)[0] if mapper else None
    labels = labels_of(images, extracted.paths, classifier.names, extracted.predicted)
    if problem := wrong_order(classifier.names.labels, labels, extracted.predicted):
        warn(problem)

    # A bundle that was fitted without it ranks its answers by the classifier's own margin.
    states = old.manifest.detectors | {DOUBT: old.manifest.detectors.get(DOUBT, {"method": DOUBT})}
    manifest = replace(old.manifest, detectors=states, calibrated_with=backend.record)
    probes = {name: own.probes for name, own in old.table.detectors.items()}
    table = chosen.table(load_detectors(Bundle(old.path, manifest)), backend, labels, probes, scale)
    _refuse_strange_images(old, extracted, table, options, rate)
    return manifest, table


def _refuse_strange_images(
    old: Bundle, extracted: Extracted, table: CalibrationTable, options: CalibrateOptions, rate: float
) -> None:
    detector, threshold = old.manifest.detector, Judge(old).threshold
    scores, new = table.detectors[detector].scores, table.calibration(detector)
    review = Review(old, extracted.paths, extracted.predicted, scores, threshold, new.threshold(rate))
    say(
        f"The old bundle rejects {review.rejected / len(scores):.1%} of the {len(scores)} new images, "
        f"and promised at most {100 * threshold.false_alarm_rate:g}%."
    )
    if not options.trust_images and beyond_chance(threshold, new):
        raise OodgateError(
            "The old bundle rejects more of these images than chance explains, so no bundle was written. Either your "
            "images have changed, or some of these should be rejected, and calibrating on them would teach the gate to "
            "accept their like.\n"
            f"Look at {review.write_beside(Path(options.out))}\n"
            "Remove any image that does not belong. If they all do, run this again with --trust-images."
        )
