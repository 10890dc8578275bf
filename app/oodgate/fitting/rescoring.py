"""New calibration images, as an old bundle's detectors score them."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from msgspec import structs

from oodgate.bundle.manifest import DOUBT, TAUGHT, Manifest
from oodgate.bundle.memory import Memory
from oodgate.bundle.reader import Bundle
from oodgate.bundle.table import CalibrationTable
from oodgate.datasets.agreement import wrong_order
from oodgate.datasets.image_sets import ImageSet
from oodgate.datasets.labelling import labels_of
from oodgate.engine.backends import Needs
from oodgate.engine.devices import resolve_device
from oodgate.engine.selection import backend_for_calibrating, picture_features
from oodgate.engine.stored_detectors import load_detectors, load_heat_mapper
from oodgate.extraction.features import extract
from oodgate.extraction.runner import ProgressRunner
from oodgate.fitting.calibration_set import CalibrationSet
from oodgate.fitting.heat_check import heat_scale
from oodgate.fitting.known_images import KnownImages
from oodgate.model.labels import ClassNames
from oodgate.model.stored import StoredClassifier
from oodgate.options import CalibrateOptions
from oodgate.progress import warn
from oodgate_detectors.calibration import threshold_rank
from oodgate_detectors.fitset import UNLABELLED


@dataclass(frozen=True)
class Rescored:
    """The parts of a bundle that depend on its calibration images."""

    manifest: Manifest
    table: CalibrationTable
    memory: Memory | None


def rescored(
    old: Bundle, images: ImageSet | list[Path], options: CalibrateOptions, rate: float
) -> tuple[Rescored, list[Path]]:
    """Returns also the file of each row. Bare paths are traffic, which has no labels and may hold anything."""
    paths = images.paths if isinstance(images, ImageSet) else images
    threshold_rank(len(paths), rate)
    classifier, known = StoredClassifier(old), KnownImages.of(old, options.duplicate_similarity)
    needs = Needs(device=resolve_device(options.device, old.manifest.form))
    backend = backend_for_calibrating(classifier, needs, old.int8_model)
    with ProgressRunner(backend) as runner:
        extracted = extract(runner, paths, "Calibration images")
        if isinstance(images, ImageSet) and not options.trust_images:
            extracted.refuse_dead_frames()
        chosen = CalibrationSet.apart_from(known, extracted, rate)
        mapper = load_heat_mapper(old, classifier)
        scale = mapper.scale if mapper else None  # kept for traffic, whose unknown images would dull it
        if mapper and isinstance(images, ImageSet):
            scale = heat_scale(runner, mapper, chosen.distinct_paths)[0]
    names, labels = ClassNames.of(old.manifest), np.full(len(extracted), UNLABELLED)
    if isinstance(images, ImageSet):
        labels = labels_of(images, extracted.paths, names, extracted.predicted)
    if problem := wrong_order(names.labels, labels, extracted.predicted):
        warn(problem)

    # A bundle that was fitted without it ranks its answers by the classifier's own margin.
    states = old.manifest.detectors | {DOUBT: old.manifest.detectors.get(DOUBT, {"method": DOUBT})}
    manifest = structs.replace(old.manifest, detectors=states, calibrated_with=backend.record)
    probes, pictures = {name: own.probes for name, own in old.table.detectors.items()}, picture_features(backend)
    table = chosen.table(load_detectors(Bundle(old.path, manifest)), pictures, labels, probes, scale)
    if taught := table.detectors.get(TAUGHT):
        scores = known.as_if_untaught(torch.tensor(taught.scores), extracted.sketches)
        table.detectors[TAUGHT] = taught._replace(scores=scores.numpy())
    if memory := known.memory:
        memory = replace(memory, held_out=chosen.held_out(memory.view), pictures=memory.view.vectors(pictures).half())
    return Rescored(manifest, table, memory), extracted.paths
