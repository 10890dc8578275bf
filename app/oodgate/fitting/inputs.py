"""What a fit is given: its images and its classifier. Whatever can be refused is refused before the long work."""

from pathlib import Path

from oodgate.bundle.manifest import REFERENCE_FOLDER
from oodgate.datasets.image_sets import ImageSet
from oodgate.datasets.labelling import refuse_strangers, refuse_unlabelled
from oodgate.fitting import classifier_checks, split
from oodgate.model.classifier import Classifier, ModelSource
from oodgate.model.inputs import InputSettings
from oodgate.model.labels_file import read_labels
from oodgate.model.reference import Reference
from oodgate.options import FitOptions
from oodgate.progress import say, warn


def image_sets(options: FitOptions) -> list[ImageSet]:
    """Returns the fit's images, and then the calibration's if it has its own."""
    sets = [ImageSet.read(source) for source in (options.images, options.calibration) if source]
    counts = [len(images.paths) for images in sets]
    held_out = round((options.holdout or 0) * counts[0])
    split.check_counts(counts[0] - held_out, held_out + sum(counts[1:]), options.false_alarm_rate)
    shared = set(sets[0].groups.values()) & set(sets[-1].groups.values())
    if options.calibration and shared:
        warn(f"{len(shared)} groups have both fit and calibration images, so the promise may not hold for a new group.")
    if isinstance(options.error_rate, float):
        refuse_unlabelled(sets[-1])
    return sets


def load_classifier(options: FitOptions, sets: list[ImageSet], draft: Path) -> tuple[Classifier, list[Path]]:
    """Returns the classifier with any reference, and the images that were used to choose its weights."""
    names = read_labels(Path(options.labels)) if options.labels else None
    inputs = {name: getattr(options, name) for name in InputSettings.__struct_fields__}
    checkpoint = Path(options.checkpoint) if options.checkpoint else None
    candidates = Classifier.load_each(
        ModelSource(str(options.model), checkpoint, names, inputs, options.head_activation)
    )
    classifier, used = candidates[0], []
    for images in sets:
        refuse_strangers(images, classifier.names)
    if "," in classifier.record.head and checkpoint:
        say(f"Taking the head for {classifier.record.head}. --head-activation sets what lies between its layers.")
    if options.weights:
        classifier = classifier_checks.named_weights(candidates, options.weights)
    elif len(candidates) > 1:
        used = split.surely_fit_images(sets[0], options.holdout, classifier_checks.SAMPLE_IMAGES)
        classifier = classifier_checks.best_weights(candidates, sets[0], used)
    if options.reference:
        folder = draft / REFERENCE_FOLDER
        classifier.backbone.reference = Reference.load(options.reference, folder, bundle_weights=options.bundle_weights)
    return classifier, used
