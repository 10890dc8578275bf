"""What a fit is given: its images and its classifier. Whatever can be refused is refused before the long work."""

from pathlib import Path

from oodgate.bundle.manifest import REFERENCE_FOLDER
from oodgate.datasets.image_sets import ImageSet
from oodgate.datasets.labelling import refuse_unlabelled
from oodgate.datasets.sheets import with_labels
from oodgate.fitting import classifier_checks, split
from oodgate.model.classifier import Classifier, ModelSource
from oodgate.model.inputs import InputSettings
from oodgate.model.labels import ClassNames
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
    return sets


def load_candidates(options: FitOptions) -> list[Classifier]:
    """Returns a classifier for each set of weights that the model has."""
    names = read_labels(Path(options.labels)) if options.labels else None
    inputs = {name: getattr(options, name) for name in InputSettings.__struct_fields__}
    checkpoint = Path(options.checkpoint) if options.checkpoint else None
    return Classifier.load_each(ModelSource(str(options.model), checkpoint, names, inputs, options.head_activation))


def labelled(options: FitOptions, sets: list[ImageSet], classes: ClassNames) -> list[ImageSet]:
    sets = [with_labels(images, classes) for images in sets]
    shared = set(sets[0].groups.values()) & set(sets[-1].groups.values())
    if options.calibration and shared:
        warn(f"{len(shared)} groups have both fit and calibration images, so the promise may not hold for a new group.")
    if isinstance(options.error_rate, float):
        refuse_unlabelled(sets[-1])
    return sets


def chosen(
    options: FitOptions, candidates: list[Classifier], images: ImageSet, draft: Path
) -> tuple[Classifier, list[Path]]:
    """Returns the classifier with any reference, and the images that were used to choose its weights."""
    classifier, used = candidates[0], []
    if "," in classifier.record.head and options.checkpoint:
        say(f"Taking the head for {classifier.record.head}. --head-activation sets what lies between its layers.")
    if options.weights:
        classifier = classifier_checks.named_weights(candidates, options.weights)
    elif len(candidates) > 1:
        used = split.surely_fit_images(images, options.holdout, classifier_checks.SAMPLE_IMAGES)
        classifier = classifier_checks.best_weights(candidates, images, used)
    if options.reference:
        name, folder = None if options.reference is True else options.reference, draft / REFERENCE_FOLDER
        classifier.backbone.reference = Reference.load(name, folder, bundle_weights=options.bundle_weights)
    return classifier, used
