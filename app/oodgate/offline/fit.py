"""From a classifier and folders of images to a bundle."""

from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor
from tqdm import tqdm

from oodgate.bundle import manifest as layout
from oodgate.bundle.manifest import Manifest, Precision, Samples
from oodgate.bundle.writer import check_destination, drafting, seal
from oodgate.engine.backends import Needs
from oodgate.engine.devices import CPU, resolve_device
from oodgate.engine.runtimes import export
from oodgate.engine.selection import backend_for_calibrating
from oodgate.errors import OodgateError
from oodgate.model.classifier import Classifier
from oodgate.model.labels import read_labels
from oodgate.offline import split, trials
from oodgate.offline.calibrate import promise_for
from oodgate.offline.extraction import decoded, extract, spread
from oodgate.offline.files import folder_labels, folder_of_images
from oodgate.offline.probes import PROBES
from oodgate.offline.progress import ProgressRunner, say
from oodgate_detectors import DetectorError
from oodgate_detectors.fitset import FitSet
from oodgate_detectors.methods.residual import Residual
from oodgate_detectors.options import Options
from oodgate_detectors.registry import METHODS, method_named
from oodgate_detectors.state import State, from_state, to_state

_QUANTISATION_IMAGES = 200
_MAX_OUTLIERS = 2000


@dataclass(frozen=True)
class FitRequest:
    model: str
    checkpoint: Path | None
    labels: Path | None
    input_size: int | None
    bit_depth: int | None
    images: Path
    calibration: Path | None
    holdout: float | None
    outliers: Path | None
    detector: str
    only: tuple[str, ...]
    options: Options
    false_alarm_rate: float
    duplicate_similarity: float
    precision: Precision
    device: str
    out: Path
    force: bool


def fit(request: FitRequest) -> Manifest:
    # Whatever can be refused is refused before the long work starts.
    names = [method_named(name).name for name in dict.fromkeys([request.detector, *(request.only or METHODS)])]
    check_destination(request.out, force=request.force)
    device, rate = resolve_device(request.device, request.precision), request.false_alarm_rate
    files = folder_of_images(request.images)
    calibration_files = folder_of_images(request.calibration) if request.calibration else []
    outlier_files = spread(folder_of_images(request.outliers), _MAX_OUTLIERS) if request.outliers else []
    held_out = round((request.holdout or 0) * len(files))
    split.check_counts(len(files) - held_out, len(calibration_files) or held_out, rate)
    labels = read_labels(request.labels) if request.labels else None
    classifier = Classifier.load(
        request.model, request.checkpoint, labels, input_size=request.input_size, bit_depth=request.bit_depth
    )

    with drafting(request.out, force=request.force) as draft:
        int8_model, quantised_on = None, []
        if request.precision == "int8":
            quantised_on = spread(files, min(_QUANTISATION_IMAGES, len(files) - held_out))
            int8_model = draft / layout.INT8_MODEL
            _quantise(classifier, quantised_on, int8_model)

        backend = backend_for_calibrating(classifier, Needs(device=device), int8_model)
        with ProgressRunner(backend) as runner:
            images = extract(runner, files, "Fit images")
            if request.holdout:
                sides = split.with_holdout(
                    images, request.holdout, set(quantised_on), request.duplicate_similarity, rate
                )
            else:
                sides = split.with_calibration_set(
                    images, extract(runner, calibration_files, "Calibration images"), request.duplicate_similarity, rate
                )
            paths = [images.paths[row] for row in sides.fit_rows.tolist()]
            photos = decoded(runner, spread(paths, trials.PHOTOS_NEEDED), "Photos for probes")
            probes = trials.probe_features(runner, photos)
            outliers = extract(runner, outlier_files, "Outliers") if outlier_files else None
            data = FitSet(
                images.store,
                sides.fit_rows,
                torch.tensor(folder_labels(request.images, paths, classifier.labels, classifier.label_ids)),
                sides.fit_groups,
                request.options,
                probes,
                outliers.store.read(torch.arange(len(outliers))) if outliers else None,
            )
            tensors: dict[str, Tensor] = {}
            states = fit_detectors(data, names, tensors)
            # Fit images have almost no residual, so any patch would stand out on them.
            unseen = [sides.calibration.extracted.paths[row] for row in sides.calibration.distinct_rows.tolist()]
            photos = decoded(runner, spread(unseen, trials.PHOTOS_NEEDED), "Photos for the heat map")
            heat_map = trials.check_heat_map(runner, to_state(data.fitted(Residual), tensors), tensors, photos)

        # From here on the detectors are the stored float32 ones, exactly as they will serve.
        detectors = {name: from_state(state, tensors.__getitem__) for name, state in states.items()}
        table = sides.calibration.table(detectors, backend, request.calibration or request.images)
        for name, detector in detectors.items():
            for kind, values in zip(PROBES, detector.score(probes).chunk(len(PROBES)), strict=True):
                table[f"{name}/probes/{kind}"] = values.clone()

        save_file(tensors, draft / layout.DETECTORS)
        save_file(table, draft / layout.CALIBRATION)
        sides.fingerprints.save(draft / layout.FINGERPRINTS)
        if classifier.record.bundled:
            classifier.save_weights(draft)
        manifest = Manifest(
            model=classifier.record,
            preprocessing=classifier.preprocessing,
            precision=request.precision,
            calibrated_with=backend.record,
            samples=Samples(len(data), len(sides.calibration.distinct_rows), len(outliers or ())),
            detector=request.detector,
            promise=promise_for(table, request.detector, rate),
            detectors=states,
            heat_map=heat_map,
            labels=classifier.labels,
            label_ids=classifier.label_ids,
        )
        bundle = seal(draft, manifest)
        trials.refuse_if_useless(bundle)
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


def _quantise(classifier: Classifier, files: list[Path], path: Path) -> None:
    with ProgressRunner(backend_for_calibrating(classifier, Needs(device=CPU))) as runner:
        images = decoded(runner, files, "Images for int8")
    if not images:
        raise OodgateError("None of the images chosen for quantising could be read.")
    say("Quantising to int8.")
    export.save(export.quantise(classifier, images), path)
