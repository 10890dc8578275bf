"""Holding a classifier against labelled images, since a wrong set-up still makes a gate that looks right."""

import dataclasses
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from oodgate.datasets import agreement
from oodgate.datasets.agreement import Classes
from oodgate.datasets.files import spread
from oodgate.datasets.image_sets import ImageSet
from oodgate.datasets.labelling import labels_of, names_from_folders
from oodgate.errors import ModelError
from oodgate.fitting.set_ups import answers_with, readable, refuse_a_worse_set_up
from oodgate.model.classifier import Classifier
from oodgate.progress import say, warn
from oodgate_detectors.fitset import UNLABELLED

SAMPLE_IMAGES = 100

_SAME_ANSWERS, _NEARLY_ALL = 0.9, 0.95
_CHECK = "Check that the weights are the trained ones, and that --input-size, --mean and --std are as in training."


def named_weights(candidates: list[Classifier], name: str) -> Classifier:
    by_name = {candidate.record.weights: candidate for candidate in candidates}
    if name not in by_name:
        held = ", ".join(by_name) if len(by_name) > 1 else "only one, so leave out --weights"
        raise ModelError(f"There is no set of weights named {name!r}. The model has {held}.")
    return by_name[name]


def best_weights(candidates: list[Classifier], images: ImageSet, sample: list[Path]) -> Classifier:
    """Returns the set of weights that is right most often. Averaged weights win a tie."""
    candidates = sorted(candidates, key=lambda candidate: "ema" not in candidate.record.weights.lower())
    paths = readable(sample, candidates[0].preprocessing)
    predictions = [answers_with(candidate, candidate.preprocessing, paths) for candidate in candidates]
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


def check(
    classifier: Classifier,
    sets: list[ImageSet],
    paths: list[Path],
    labels: Classes,
    predicted: Classes,
    *,
    trusted: bool,
) -> None:
    """Raises where the answers or the labels show that the classifier is set up wrongly."""
    if problem := agreement.wrong_order(classifier.names.labels, labels, predicted):
        raise ModelError(_if_channels_explain_it(classifier, paths, labels, predicted) + problem)
    has_labels = bool((labels != UNLABELLED).any())
    refuse_a_worse_set_up(
        classifier, paths, labels if has_labels else _likely_labels(classifier, sets, paths), predicted
    )
    if not has_labels:
        warn(
            "The classifier's answers cannot be checked: no folder or label names a class, or agrees with its answers. "
            "If the folders are its classes, give --labels."
        )
    elif agreement.is_guessing(labels, predicted):
        accuracy = agreement.accuracy(labels, predicted)
        raise ModelError(f"The classifier loaded, but {accuracy:.1%} is no better than guessing. {_CHECK}")
    if classifier.is_the_users and not trusted:
        _refuse_one_answer(classifier, labels, predicted)


def _if_channels_explain_it(classifier: Classifier, paths: list[Path], labels: Classes, predicted: Classes) -> str:
    """Where colour tells classes apart, swapped channels look just like swapped names."""
    if "channel_order" not in classifier.unsure:
        return ""
    rows = spread(np.flatnonzero(labels != UNLABELLED).tolist(), SAMPLE_IMAGES)
    as_bgr = answers_with(
        classifier, replace(classifier.preprocessing, channel_order="bgr"), [paths[row] for row in rows]
    )
    renamed = agreement.reordered(labels, agreement.better_order(labels, predicted))
    if (as_bgr == labels[rows]).mean() < (renamed == predicted)[rows].mean() - 0.05:
        return ""
    return "If it was trained on OpenCV's images, give --channel-order bgr, which makes it right. If not:\n"


def _likely_labels(classifier: Classifier, sets: list[ImageSet], paths: list[Path]) -> Classes:
    """A wrong set-up can hide that the folders are the classes. If there is one for each, they are taken as sorted."""
    own = {path: names[-1] for images in sets for path, names in images.names.items() if names}
    numbers = {name: number for number, name in enumerate(sorted(set(own.values())))}
    if not classifier.names.are_numbers or len(numbers) != len(classifier.names.labels):
        return np.full(len(paths), UNLABELLED)
    return np.array([numbers[own[path]] if path in own else UNLABELLED for path in paths])


def _refuse_one_answer(classifier: Classifier, labels: Classes, predicted: Classes) -> None:
    counts = np.bincount(predicted)
    commonest, known = int(counts.argmax()), labels[labels != UNLABELLED]
    is_borne_out = len(known) and (known == commonest).mean() >= _NEARLY_ALL - 0.1
    if counts[commonest] >= _NEARLY_ALL * len(predicted) and not is_borne_out:
        raise ModelError(
            f"The classifier gives the class {classifier.names.labels[commonest]!r} to {counts[commonest]} of "
            f"{len(predicted)} images. {_CHECK} Pixels from 0 to 255 need --mean 0 --std 0.00392157. "
            "If nearly all the images really are of that class, add --trust-images."
        )
