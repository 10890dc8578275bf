"""From a classifier and images to a bundle."""

from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file
from torch import Tensor

from oodgate.bundle.manifest import (
    AUTO,
    CALIBRATION,
    DETECTORS,
    FINGERPRINTS,
    INT8_MODEL,
    MEMORY,
    Manifest,
    Samples,
    form_of,
)
from oodgate.bundle.reader import Bundle
from oodgate.bundle.writer import drafting, seal
from oodgate.datasets.agreement import Classes
from oodgate.datasets.files import spread
from oodgate.datasets.image_sets import ImageSet
from oodgate.datasets.labelling import labels_of
from oodgate.engine.backends import Needs
from oodgate.engine.devices import resolve_device
from oodgate.engine.selection import backend_for_calibrating, picture_features
from oodgate.extraction.features import Extracted, extract
from oodgate.extraction.runner import ProgressRunner
from oodgate.fitting import classifier_checks, inputs, quantisation, split, trials
from oodgate.fitting.calibration_set import promise_for
from oodgate.fitting.heat_check import fit_heat_map
from oodgate.fitting.remembering import memory_of
from oodgate.model.classifier import Classifier
from oodgate.model.stored import StoredClassifier
from oodgate.options import FitOptions, taking
from oodgate.progress import say, with_bar
from oodgate.reports.description import SavedBundle
from oodgate_detectors import DetectorError
from oodgate_detectors.fitset import FitSet
from oodgate_detectors.registry import METHODS, method_named
from oodgate_detectors.state import State, from_state, to_state

_MOST_OUTLIERS = 2000


@taking(FitOptions)
def fit(options: FitOptions) -> SavedBundle:
    """Makes a bundle from a classifier and images like those that it will see."""
    names = [method_named(name).name for name in options.detectors(METHODS)]
    with drafting(Path(options.out), force=options.force) as draft:
        device = resolve_device(options.device, form_of(str(options.model), options.precision))
        sets = inputs.image_sets(options)
        outliers = spread(ImageSet.read(options.outliers).paths, _MOST_OUTLIERS) if options.outliers else []
        candidates = inputs.load_candidates(options)
        sets = inputs.labelled(options, sets, candidates[0].names)
        classifier, used = inputs.chosen(options, candidates, sets[0], draft)
        del candidates
        int8_model = draft / INT8_MODEL if options.precision == "int8" else None
        if int8_model:
            used += quantisation.quantise_for_fit(classifier, sets, options.holdout, int8_model)

        with ProgressRunner(backend_for_calibrating(classifier, Needs(device=device), int8_model)) as runner:
            extracted = _extract_sets(runner, sets, options)
            classifier, labels = _checked_against_labels(classifier, sets, extracted, options)
            sides = split.split(options, sets[0], extracted, set(used))
            data = _fit_set(runner, extracted[0], labels[0], sides, outliers, options)
            manifest = _fit_and_save(draft, runner, classifier, data, names, sides, labels[-1], options)
        bundle = seal(draft, manifest)
        trials.refuse_if_unfit(bundle)
        StoredClassifier(bundle)  # which shows that its network opens, and makes its first start quick

    if manifest.would_learn_from_a_reference:
        say("To catch more unknown classes, add --reference. It runs a second, small model on every image.")
    return SavedBundle.of(Bundle.open(options.out, verify=False))


def fit_detectors(data: FitSet, names: list[str], tensors: dict[str, Tensor]) -> dict[str, State]:
    """Returns the states of the named detectors that suit the model. Raises if the first does not."""
    states = {}
    for name in with_bar(names, "Detectors", len(names), "detector"):
        reason = METHODS[name].unsuitable(data)
        if reason is None:
            states[name] = to_state(data.fitted(METHODS[name]), tensors)
        elif name == names[0]:
            raise DetectorError(f"{name} does not suit this model: {reason}.")
    return states


def _extract_sets(runner: ProgressRunner, sets: list[ImageSet], options: FitOptions) -> list[Extracted]:
    titled = zip(sets, ("Fit images", "Calibration images"), strict=False)
    extracted = [extract(runner, images.paths, title) for images, title in titled]
    for images in () if options.trust_images else extracted:
        images.refuse_dead_frames()
    return extracted


def _checked_against_labels(
    classifier: Classifier, sets: list[ImageSet], extracted: list[Extracted], options: FitOptions
) -> tuple[Classifier, list[Classes]]:
    """Returns the classifier, with class names if it had none, and each set's labels."""
    pairs = list(zip(sets, extracted, strict=True))
    for images, read in pairs:
        classifier = classifier_checks.with_names(classifier, images, read.paths, read.predicted)
    labels = [labels_of(images, read.paths, classifier.names, read.predicted) for images, read in pairs]
    paths = [path for read in extracted for path in read.paths]
    predicted = np.concatenate([read.predicted for read in extracted])
    classifier_checks.check(classifier, sets, paths, np.concatenate(labels), predicted, trusted=options.trust_images)
    return classifier, labels


def _fit_set(
    runner: ProgressRunner,
    images: Extracted,
    labels: Classes,
    sides: split.Split,
    outliers: list[Path],
    options: FitOptions,
) -> FitSet:
    rows = sides.fit_rows
    probes = trials.probe_features(runner, [images.paths[row] for row in rows.tolist()])
    unknown = extract(runner, outliers, "Outliers").features() if outliers else None
    return FitSet(
        images.store, rows, torch.tensor(labels)[rows], sides.fit_groups, options.detector_options(), probes, unknown
    )


def _fit_and_save(
    draft: Path,
    runner: ProgressRunner,
    classifier: Classifier,
    data: FitSet,
    names: list[str],
    sides: split.Split,
    labels: Classes,
    options: FitOptions,
) -> Manifest:
    """Writes every file of the bundle but the manifest, which it returns."""
    tensors: dict[str, Tensor] = {}
    states = fit_detectors(data, names, tensors)
    heat_map, heat_scale = fit_heat_map(runner, data, tensors, sides.calibration.distinct_paths)
    # The stored float32 detectors set the threshold, exactly as they will serve.
    detectors = {name: from_state(state, tensors.__getitem__) for name, state in states.items()}
    probes = {name: trials.scores_by_kind(detector, data.probes) for name, detector in detectors.items()}
    pictures = picture_features(runner.backend)
    table = sides.calibration.table(detectors, pictures, labels, probes, heat_scale)

    save_file(tensors, draft / DETECTORS)
    table.save(draft / CALIBRATION)
    sides.fingerprints.save(draft / FINGERPRINTS)
    if AUTO in states:
        memory_of(data, sides.calibration, pictures).save(draft / MEMORY)
    carries_weights = classifier.record.bundled or options.bundle_weights
    return Manifest(
        model=classifier.save_weights(draft) if carries_weights else classifier.record,
        reference=classifier.reference_record,
        preprocessing=classifier.preprocessing,
        precision=options.precision,
        calibrated_with=runner.backend.record,
        samples=Samples(len(data), len(sides.calibration.distinct_rows), len(data.outliers or ())),
        detector=options.detector,
        promise=promise_for(table, options.detector, options.false_alarm_rate),
        error_rate=None if options.error_rate == "none" else options.error_rate,
        detectors=states,
        heat_map=heat_map,
        labels=classifier.names.labels,
        label_ids=classifier.names.ids,
    )
