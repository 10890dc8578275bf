"""From a classifier and images to a bundle."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import save_file
from torch import Tensor
from tqdm import tqdm

from oodgate.bundle import manifest as layout
from oodgate.bundle.manifest import DOUBT, HeatMapCheck, Manifest, Precision, Samples
from oodgate.bundle.writer import drafting, seal
from oodgate.engine.backends import Needs
from oodgate.engine.devices import resolve_device
from oodgate.engine.selection import backend_for_calibrating
from oodgate.model.classifier import Classifier, ModelSource
from oodgate.model.heatmap import HeatMapper
from oodgate.model.labels_file import read_labels
from oodgate.model.reference import Reference
from oodgate.offline import classifier_checks, quantisation, split, trials
from oodgate.offline.agreement import Classes
from oodgate.offline.calibrate import promise_for
from oodgate.offline.calibration_set import CalibrationSet
from oodgate.offline.extraction import Extracted, decoded, extract, spread
from oodgate.offline.heat_check import check_heat_map, heat_scale, scale_table
from oodgate.offline.image_sets import ImageSet
from oodgate.offline.labelling import labels_of, refuse_strangers, refuse_unlabelled
from oodgate.offline.probes import PROBES
from oodgate.offline.progress import ProgressRunner, say
from oodgate_detectors import DetectorError
from oodgate_detectors.fitset import FitSet
from oodgate_detectors.methods.residual import Residual
from oodgate_detectors.options import Options
from oodgate_detectors.registry import METHODS, method_named
from oodgate_detectors.state import State, from_state, to_state

_MAX_OUTLIERS = 2000
_REFERENCE_ADVICE = (
    "To catch more unknown classes, add --reference vit_small_patch14_dinov2.lvd142m. "
    "It runs a second model on every image, which has its own licence."
)


@dataclass(frozen=True)
class FitRequest:
    model: str
    checkpoint: Path | None
    weights: str | None
    head_activation: str
    reference: str | None
    bundle_weights: bool
    labels: Path | None
    inputs: dict[str, Any]
    images: Path
    calibration: Path | None
    holdout: float | None
    outliers: Path | None
    detector: str
    only: tuple[str, ...]
    options: Options
    false_alarm_rate: float
    error_rate: float | None
    duplicate_similarity: float
    trust_images: bool
    precision: Precision
    device: str
    out: Path
    force: bool


def fit(request: FitRequest) -> Manifest:
    # Whatever can be refused is refused before the long work starts.
    names = [method_named(name).name for name in dict.fromkeys([request.detector, DOUBT, *(request.only or METHODS)])]
    with drafting(request.out, force=request.force) as draft:
        device, rate = resolve_device(request.device, request.precision), request.false_alarm_rate
        sets = _image_sets(request)
        if request.error_rate:
            refuse_unlabelled(sets[-1])
        outlier_files = spread(ImageSet.read(request.outliers).paths, _MAX_OUTLIERS) if request.outliers else []
        classifier, used = _classifier(request, sets)

        if request.reference:
            classifier.backbone.reference = Reference.load(
                request.reference, draft / layout.REFERENCE_FOLDER, bundle_weights=request.bundle_weights
            )
        int8_model = None
        if request.precision == "int8":
            int8_model = draft / layout.INT8_MODEL
            quantised_on = split.surely_fit_images(sets[0], request.holdout, quantisation.IMAGES)
            quantisation.quantise(classifier, quantised_on, spread(sets[-1].paths, quantisation.IMAGES), int8_model)
            used |= set(quantised_on)

        backend = backend_for_calibrating(classifier, Needs(device=device), int8_model)
        with ProgressRunner(backend) as runner:
            titles = "Fit images", "Calibration images"
            extracted = [extract(runner, images.paths, title) for images, title in zip(sets, titles, strict=False)]
            for read in () if request.trust_images else extracted:
                read.refuse_dead_frames()
            classifier, labels = _checked_against_labels(classifier, sets, extracted)
            images, sides = extracted[0], _split(request, sets[0], extracted, used)
            paths = [images.paths[row] for row in sides.fit_rows.tolist()]
            photos = decoded(runner, spread(paths, trials.PHOTOS_NEEDED), "Photos for probes")
            probes = trials.probe_features(runner, photos)
            outliers = extract(runner, outlier_files, "Outliers") if outlier_files else None
            data = FitSet(
                images.store,
                sides.fit_rows,
                torch.tensor(labels[0])[sides.fit_rows],
                sides.fit_groups,
                request.options,
                probes,
                outliers.store.read(torch.arange(len(outliers))) if outliers else None,
            )
            tensors: dict[str, Tensor] = {}
            states = fit_detectors(data, names, tensors)
            heat_map, heat_table = _heat_map(
                runner, to_state(data.fitted(Residual), tensors), tensors, sides.calibration
            )

        # From here on the detectors are the stored float32 ones, exactly as they will serve.
        detectors = {name: from_state(state, tensors.__getitem__) for name, state in states.items()}
        table = sides.calibration.table(detectors, backend, labels[-1]) | heat_table
        for name, detector in detectors.items():
            for kind, values in zip(PROBES, detector.score(probes).chunk(len(PROBES)), strict=True):
                table[f"{name}/probes/{kind}"] = values.clone()

        save_file(tensors, draft / layout.DETECTORS)
        save_file(table, draft / layout.CALIBRATION)
        sides.fingerprints.save(draft / layout.FINGERPRINTS)
        carries_weights = classifier.record.bundled or request.bundle_weights
        manifest = Manifest(
            model=classifier.save_weights(draft) if carries_weights else classifier.record,
            reference=classifier.reference_record,
            preprocessing=classifier.preprocessing,
            precision=request.precision,
            calibrated_with=backend.record,
            samples=Samples(len(data), len(sides.calibration.distinct_rows), len(outliers or ())),
            detector=request.detector,
            promise=promise_for(table, request.detector, rate),
            error_rate=request.error_rate or None,
            detectors=states,
            heat_map=heat_map,
            labels=classifier.names.labels,
            label_ids=classifier.names.ids,
        )
        bundle = seal(draft, manifest)
        trials.refuse_if_useless(bundle)
        bundle.error_bound()
    if not request.reference and _reference_would_help(len(classifier.names.labels), len(data)):
        say(_REFERENCE_ADVICE)
    return bundle.manifest


def fit_detectors(data: FitSet, names: list[str], tensors: dict[str, Tensor]) -> dict[str, State]:
    """The states of those that suit the model. The first must."""
    states = {}
    for name in tqdm(names, "Detectors", unit="detector", mininterval=2):
        reason = METHODS[name].unsuitable(data)
        if reason is None:
            states[name] = to_state(data.fitted(METHODS[name]), tensors)
        elif name == names[0]:
            raise DetectorError(f"{name} does not suit this model: {reason}.")
    return states


def _heat_map(
    runner: ProgressRunner, state: State, tensors: dict[str, Tensor], images: CalibrationSet
) -> tuple[HeatMapCheck, dict[str, Tensor]]:
    """Its check, and its part of the calibration file. Fit images have almost no residual, so they would not do."""
    subspace, backbone = from_state(state, tensors.__getitem__), runner.backend.classifier.backbone
    assert isinstance(subspace, Residual)
    scale, photos = heat_scale(runner, HeatMapper(backbone, subspace), images.distinct_paths)
    check = check_heat_map(runner, HeatMapper(backbone, subspace, scale), state, photos)
    return check, scale_table(scale)


def _reference_would_help(classes: int, fit_images: int) -> bool:
    """Its features know nothing of the classes but what the fit images show."""
    return classes <= 100 and fit_images >= 8 * classes


def _image_sets(request: FitRequest) -> list[ImageSet]:
    """The fit's, and then the calibration's if it has its own."""
    images = ImageSet.read(request.images)
    if request.calibration is None:
        held_out = round((request.holdout or 0) * len(images.paths))
        split.check_counts(len(images.paths) - held_out, held_out, request.false_alarm_rate)
        return [images]
    calibration = ImageSet.read(request.calibration)
    split.check_counts(len(images.paths), len(calibration.paths), request.false_alarm_rate)
    shared = set(images.groups.values()) & set(calibration.groups.values())
    if shared:
        say(f"{len(shared)} groups have both fit and calibration images, so the promise may not hold for a new group.")
    return [images, calibration]


def _classifier(request: FitRequest, sets: list[ImageSet]) -> tuple[Classifier, set[Path]]:
    """The classifier, and the images that were used to choose its weights."""
    names = read_labels(request.labels) if request.labels else None
    source = ModelSource(request.model, request.checkpoint, names, request.inputs, request.head_activation)
    candidates = Classifier.load_each(source)
    for images in sets:
        refuse_strangers(images, candidates[0].names)
    if "," in candidates[0].record.head and request.checkpoint:
        say(f"Taking the head for {candidates[0].record.head}. --head-activation sets what lies between its layers.")
    if request.weights:
        return classifier_checks.named_weights(candidates, request.weights), set()
    if len(candidates) == 1:
        return candidates[0], set()
    sample = split.surely_fit_images(sets[0], request.holdout, classifier_checks.SAMPLE_IMAGES)
    return classifier_checks.best_weights(candidates, sets[0], sample), set(sample)


def _checked_against_labels(
    classifier: Classifier, sets: list[ImageSet], extracted: list[Extracted]
) -> tuple[Classifier, list[Classes]]:
    """The classifier, with class names if it had none, and each set's labels."""
    pairs = list(zip(sets, extracted, strict=True))
    for images, read in pairs:
        classifier = classifier_checks.with_names(classifier, images, read.paths, read.predicted)
    labels = [labels_of(images, read.paths, classifier.names, read.predicted) for images, read in pairs]
    paths = [path for read in extracted for path in read.paths]
    predicted = np.concatenate([read.predicted for read in extracted])
    classifier_checks.check_against_labels(classifier, paths, np.concatenate(labels), predicted)
    return classifier, labels


def _split(request: FitRequest, images: ImageSet, extracted: list[Extracted], used: set[Path]) -> split.Split:
    similarity, rate = request.duplicate_similarity, request.false_alarm_rate
    if request.holdout is None:
        return split.with_calibration_set(extracted[0], extracted[1], similarity, rate)
    return split.with_holdout(
        extracted[0],
        request.holdout,
        users_groups=images.groups,
        already_used=used,
        similarity=similarity,
        false_alarm_rate=rate,
    )
