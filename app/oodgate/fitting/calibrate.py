"""Setting a new threshold for an old fit."""

from pathlib import Path

from msgspec.structs import replace

from oodgate.bundle.manifest import CALIBRATION, MEMORY, REFERENCE_FOLDER, Manifest
from oodgate.bundle.reader import Bundle
from oodgate.bundle.writer import drafting, seal
from oodgate.datasets.image_sets import ImageSet
from oodgate.datasets.labelling import refuse_unlabelled
from oodgate.datasets.sheets import with_labels
from oodgate.errors import BundleError, OodgateError
from oodgate.fitting.calibration_set import promise_for
from oodgate.fitting.on_traffic import on_traffic
from oodgate.fitting.rescoring import Rescored, rescored
from oodgate.fitting.trials import refuse_if_unfit
from oodgate.model.labels import ClassNames
from oodgate.options import CalibrateOptions, taking
from oodgate.predictions.judge import Judge
from oodgate.progress import say
from oodgate.reports.description import SavedBundle
from oodgate_detectors.drift import least_ood_share
from oodgate_detectors.registry import method_named


@taking(CalibrateOptions)
def calibrate(options: CalibrateOptions) -> SavedBundle:
    """Sets a new threshold for the same fit, from new images or from the stored scores."""
    with drafting(Path(options.out), force=options.force) as draft:
        old = Bundle.open(options.bundle).copy_to(draft)
        manifest = old.manifest
        detector = options.detector or manifest.detector
        rate = options.false_alarm_rate or manifest.promise.false_alarm_rate
        error_rate = None if options.error_rate == "none" else options.error_rate or manifest.error_rate
        if detector not in manifest.detectors:
            method_named(detector)  # raises for a name that no fit could add
            raise BundleError(
                f"The bundle has no detector {detector!r}. It holds: {', '.join(manifest.detectors)}. "
                f"Fit again with --detector {detector}, or with --all to keep every one."
            )
        if options.answers:
            new = on_traffic(old, options, detector, rate, needs_labels=bool(error_rate))
        elif options.images:
            images = with_labels(ImageSet.read(options.images), ClassNames.of(manifest))
            new = _on_known_images(old, images, options, rate, needs_labels=bool(error_rate))
        else:
            new = Rescored(manifest, old.table, None)
        manifest = _with_weights(Bundle(draft, new.manifest), draft) if options.bundle_weights else new.manifest

        promise = promise_for(new.table, detector, rate)
        say(f"Old threshold: {manifest.promise.threshold:.6g} for {manifest.detector}.")
        say(f"New threshold: {promise.threshold:.6g} for {detector}.")
        new.table.save(draft / CALIBRATION)
        if new.memory:
            new.memory.save(draft / MEMORY)
        samples = replace(manifest.samples, calibration=len(new.table.calibration(detector).views[0]))
        refuse_if_unfit(
            seal(draft, replace(manifest, detector=detector, promise=promise, error_rate=error_rate, samples=samples))
        )
    return SavedBundle.of(Bundle.open(options.out, verify=False))


def _with_weights(bundle: Bundle, draft: Path) -> Manifest:
    """Adds to the draft whichever weights the bundle left on the hub."""
    from oodgate.model import networks  # these import timm, which most calibrations can do without
    from oodgate.model.classifier import Classifier
    from oodgate.model.reference import save_reference

    model, reference = bundle.manifest.model, bundle.manifest.reference
    if not model.bundled:
        model = Classifier.from_bundle(bundle).save_weights(draft)
    if reference and not reference.bundled:
        folder = draft / REFERENCE_FOLDER
        reference = save_reference(networks.recorded(reference, folder), reference, folder)
    return replace(bundle.manifest, model=model, reference=reference)


def _on_known_images(
    old: Bundle, images: ImageSet, options: CalibrateOptions, rate: float, *, needs_labels: bool
) -> Rescored:
    if needs_labels:
        refuse_unlabelled(images)
    new, _ = rescored(old, images, options, rate)
    judge, scores = Judge(old), new.table.detectors[old.manifest.detector].scores
    say(
        f"The old bundle rejects {judge.threshold.rejects(scores).mean():.1%} of the {len(scores)} new images, "
        f"and promised at most {100 * judge.threshold.false_alarm_rate:g}%."
    )
    calibration = new.table.calibration(old.manifest.detector)
    unlike = least_ood_share(list(map(judge.calibration.p_value, calibration.views[0])), judge.calibration.distinct)
    if unlike:
        say(f"Their p-values lean low: at least {unlike:.1%} of them are unlike its calibration images.")
    if not options.trust_images and (unlike or calibration.exceeds(judge.threshold)):
        raise OodgateError(
            "The old bundle finds these images stranger than chance explains, so no bundle was written. Either your "
            "images have changed, or some of these should be rejected, and calibrating on them would teach the gate to "
            "accept their like. To look at those that matter, run\n"
            f"  oodgate review --for calibration --bundle {options.bundle} --images {options.images} "
            "--answers answers.csv\n"
            "and then run this again with --answers answers.csv. If you know that they all belong, add --trust-images."
        )
    return new
