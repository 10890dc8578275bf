"""Holding a classifier against labelled images, since a wrong set-up still makes a gate that looks right."""

import contextlib
import dataclasses
from pathlib import Path

import numpy as np
import torch
from timm.data import constants
from torch import Tensor

from oodgate.datasets import agreement
from oodgate.datasets.agreement import Classes
from oodgate.datasets.files import spread
from oodgate.datasets.image_sets import ImageSet
from oodgate.datasets.labelling import labels_of, names_from_folders
from oodgate.errors import ModelError, RefusalError
from oodgate.imaging.decode import decode
from oodgate.imaging.files import read_image
from oodgate.model.classifier import Classifier
from oodgate.progress import say, warn
from oodgate_detectors.fitset import UNLABELLED
from oodgate_detectors.quality import chance_of_so_many_gains

SAMPLE_IMAGES = 100

_Scaling = tuple[tuple[float, ...], tuple[float, ...]]  # a mean and a std
_USUAL_SCALINGS: list[_Scaling] = [
    (constants.IMAGENET_DEFAULT_MEAN, constants.IMAGENET_DEFAULT_STD),
    ((0.5,), (0.5,)),
    ((0,), (1,)),
    ((0,), (0.00392157,)),  # pixels left at 0 to 255
]
_ACCURACY_BEYOND_DOUBT = 0.95
_SAME_ANSWERS = 0.9


def named_weights(candidates: list[Classifier], name: str) -> Classifier:
    by_name = {candidate.record.weights: candidate for candidate in candidates}
    if name not in by_name:
        held = ", ".join(by_name) if len(by_name) > 1 else "only one, so leave out --weights"
        raise ModelError(f"There is no set of weights named {name!r}. The model has {held}.")
    return by_name[name]


def best_weights(candidates: list[Classifier], images: ImageSet, sample: list[Path]) -> Classifier:
    """Returns the set of weights that is right most often. Averaged weights win a tie."""
    candidates = sorted(candidates, key=lambda candidate: "ema" not in candidate.record.weights.lower())
    paths, pixels = _decoded(candidates[0], sample)
    predictions = [_predictions(candidate, pixels) for candidate in candidates]
    accuracies, labelled = [], False
    for candidate, predicted in zip(candidates, predictions, strict=True):
        labels = labels_of(images, paths, with_names(candidate, images, paths, predicted).names, predicted)
        labelled |= bool((labels != UNLABELLED).any())
        # A wrong order of labels is reported later, and must not hide which set is the trained one.
        order = agreement.better_order(labels, predicted)
        accuracies.append(agreement.accuracy(agreement.reordered(labels, order), predicted))

    names = [candidate.record.weights for candidate in candidates]
    best = int(np.argmax(accuracies))
    if labelled:
        say(f"Using the weights in {names[best]}, the most accurate of {' and '.join(names)}. --weights chooses.")
    elif all((predicted == predictions[0]).mean() >= _SAME_ANSWERS for predicted in predictions):
        say(f"Using the weights in {names[best]}. {' and '.join(names)} agree on the fit images. --weights chooses.")
    else:
        raise ModelError(
            f"The checkpoint's sets of weights, {' and '.join(names)}, give different answers, and no fit image has a "
            "label to tell which is right. Put the images in a folder a class, or choose with --weights NAME."
        )
    return candidates[best]


def with_names(classifier: Classifier, images: ImageSet, paths: list[Path], predicted: Classes) -> Classifier:
    """A classifier that has no class names takes the images' own, if they suit it."""
    if not classifier.names.are_numbers:
        return classifier
    names = names_from_folders(images, paths, len(classifier.names.labels), predicted)
    return dataclasses.replace(classifier, names=names or classifier.names)


def check_against_labels(classifier: Classifier, paths: list[Path], labels: Classes, predicted: Classes) -> None:
    """Raises where the labels show the cause of the classifier's mistakes."""
    count, accuracy = int((labels != UNLABELLED).sum()), agreement.accuracy(labels, predicted)
    if not count:
        warn(
            "The classifier's answers cannot be checked: no folder or label names a class, or agrees with its answers. "
            "If the folders are its classes, give --labels."
        )
        return
    problem = agreement.wrong_order(classifier.names.labels, labels, predicted)
    if problem:
        raise ModelError(problem)
    if {"mean", "std"} <= set(classifier.record.guessed) and accuracy < _ACCURACY_BEYOND_DOUBT:
        labelled = {path: label for path, label in zip(paths, labels.tolist(), strict=True) if label != UNLABELLED}
        _refuse_wrong_scaling(classifier, labelled)
    if agreement.is_guessing(labels, predicted):
        raise ModelError(
            f"The classifier loaded, but {accuracy:.1%} is no better than guessing. Check that the weights are the "
            "trained ones, and that --input-size, --mean and --std are as in training."
        )


def _refuse_wrong_scaling(classifier: Classifier, labelled: dict[Path, int]) -> None:
    paths, pixels = _decoded(classifier, spread(list(labelled), 4 * SAMPLE_IMAGES))
    labels, own = np.array([labelled[path] for path in paths]), classifier.preprocessing
    sample = spread(list(range(len(paths))), SAMPLE_IMAGES)
    others = [scaling for scaling in _USUAL_SCALINGS if (scaling[0][0], scaling[1][0]) != (own.mean[0], own.std[0])]
    right = {way: (_predictions(classifier, pixels[sample], way) == labels[sample]).sum() for way in (None, *others)}
    best = max(right, key=right.__getitem__)
    if best is None:
        return
    # A loss of a few points shows beyond chance only on more images than the sample has.
    (mean, std), (now, then) = best, (_predictions(classifier, pixels, way) == labels for way in (None, best))
    if chance_of_so_many_gains(now, then) < 0.002:
        raise ModelError(
            f"The classifier seems to have been trained on pixels that were scaled in another way. It is right on "
            f"{now.mean():.0%} of {len(paths)} images with its architecture's mean and std, and on {then.mean():.0%} "
            f"with --mean {' '.join(map(str, mean))} --std {' '.join(map(str, std))}. Give those that training used."
        )


def _decoded(classifier: Classifier, paths: list[Path]) -> tuple[list[Path], Tensor]:
    images = {}
    for path in paths:
        with contextlib.suppress(RefusalError):  # it is named when all the images are read
            images[path] = torch.tensor(decode(read_image(path), classifier.preprocessing))
    if not images:
        raise ModelError("None of the images chosen to try the classifier on could be read.")
    return list(images), torch.stack(list(images.values()))


def _predictions(classifier: Classifier, pixels: Tensor, scaling: _Scaling | None = None) -> Classes:
    backbone, classes = classifier.backbone, []
    for batch in pixels.split(8):
        inputs = backbone.normalise(batch)
        if scaling:
            mean, std = (255 * torch.tensor(values[: inputs.shape[1]]).view(1, -1, 1, 1) for values in scaling)
            inputs = (inputs * backbone.std + backbone.mean - mean) / std
        classes.append(backbone.logits(inputs).argmax(1))
    return torch.cat(classes).numpy()
