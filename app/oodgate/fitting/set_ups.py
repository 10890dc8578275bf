"""Trying the other usual ways to prepare an image, where nothing says which the classifier was trained with."""

import contextlib
import itertools
from pathlib import Path
from typing import Any

import numpy as np
import torch
from msgspec.structs import replace

from oodgate.datasets.agreement import Classes
from oodgate.errors import ModelError, RefusalError
from oodgate.imaging.decode import decode
from oodgate.imaging.files import read_image
from oodgate.imaging.preprocessing import Preprocessing
from oodgate.model.backbone import Normaliser
from oodgate.model.classifier import Classifier
from oodgate.model.foreign import IMAGENET_INPUT
from oodgate.progress import with_bar
from oodgate_detectors.fitset import UNLABELLED
from oodgate_detectors.quality import chance_of_so_many_gains

Changes = dict[str, Any]  # by the names of the options

_SCALINGS: list[Changes] = [
    {"mean": IMAGENET_INPUT["mean"], "std": IMAGENET_INPUT["std"]},
    {"mean": (0.5,), "std": (0.5,)},
    {"mean": (0,), "std": (1,)},
    {"mean": (0,), "std": (0.00392157,)},  # pixels left at 0 to 255
]
_CAFFE = {"mean": (0.4076, 0.458, 0.485), "std": (0.00392157,), "channel_order": "bgr"}  # as Keras's ResNet and VGG
_CROPS = ("squash", 1), ("center", 1), ("center", 0.875), ("border", 1)
_SIDES = 64, 96, 128, 160, 224, 256, 320, 384
# Each round tries the set-ups that are left on so many images, half of them mistakes, and keeps so many of the best.
_ROUNDS = (12, 5), (48, 1)
_MOST_TO_CONFIRM, _SIGNIFICANCE = 400, 0.002
_LEAST_GAIN = 0.02


def refuse_a_worse_set_up(classifier: Classifier, paths: list[Path], labels: Classes, predicted: Classes) -> None:
    """Raises with the options of a set-up that is more accurate beyond chance."""
    rows = np.random.default_rng(0).permutation(np.flatnonzero(labels != UNLABELLED))[:_MOST_TO_CONFIRM]
    search = _Search(classifier, [paths[row] for row in rows], labels[rows])
    first = right = (labels == predicted)[rows]
    found: Changes = {}
    while better := search.better(found, right):  # one fault can hide another
        found, right = better
    if found:
        options = (f"--{name.replace('_', '-')} {' '.join(map(str, np.ravel(value)))}" for name, value in found.items())
        raise ModelError(
            f"The classifier seems to have been trained on images that were prepared in another way. It is right on "
            f"{first.mean():.0%} of {len(rows)} images as it was set up, and on {right.mean():.0%} with "
            f"{' '.join(options)}. Give the settings that training used."
        )


def readable(paths: list[Path], preprocessing: Preprocessing) -> list[Path]:
    kept = []
    for path in paths:
        with contextlib.suppress(RefusalError):  # it is named when all the images are read
            decode(read_image(path), preprocessing)
            kept.append(path)
    if not kept:
        raise ModelError("None of the images chosen to try the classifier on could be read.")
    return kept


def answers_with(classifier: Classifier, preprocessing: Preprocessing, paths: list[Path]) -> Classes:
    normalise, classes = Normaliser(preprocessing), []
    for batch in itertools.batched(paths, 8, strict=False):
        pixels = torch.tensor(np.stack([decode(read_image(path), preprocessing) for path in batch]))
        classes.append(classifier.backbone.logits(normalise(pixels)).argmax(1))
    return torch.cat(classes).numpy()


class _Search:
    def __init__(self, classifier: Classifier, paths: list[Path], labels: Classes) -> None:
        self._classifier, self._paths, self._labels = classifier, paths, labels

    def better(self, found: Changes, right: Any) -> tuple[Changes, Any] | None:
        """Returns more changes, with which images are right then, if they gain beyond chance on those so far."""
        if chance_of_so_many_gains(right, np.ones_like(right)) >= _SIGNIFICANCE or right.mean() > 1 - _LEAST_GAIN:
            return None
        left = [found | changes for changes in self._others(found)]
        for images, kept in _ROUNDS:
            gains = [self._gain(changes, right, images) for changes in with_bar(left, "Set-ups", len(left), "set-up")]
            left = [left[place] for place in np.argsort(gains, stable=True)[::-1][:kept] if gains[place] > -_LEAST_GAIN]
        if not left or max(gains) < _LEAST_GAIN:
            return None
        then = self._right(left[0], np.arange(len(right)))
        return (left[0], then) if chance_of_so_many_gains(right, then) < _SIGNIFICANCE else None

    def _others(self, found: Changes) -> list[Changes]:
        """Returns the changes to settings that are unsure, and that have not been changed already."""
        own, is_open = self._classifier.preprocessing, set(self._classifier.unsure) - found.keys()
        orders: list[Changes] = [{}, {"channel_order": "bgr"}] if len(own.mean) == 3 else [{}]
        tried = [
            *(scaling | order for scaling in ({}, *_SCALINGS) for order in orders),
            *([_CAFFE] if len(own.mean) == 3 else []),
            *({"crop_mode": mode, "crop_pct": share} for mode, share in _CROPS),
            *({"input_size": side} for side in _SIDES),
        ]
        now = self._changed(found)
        distinct = {self._changed(found | one): one for one in reversed(tried) if one.keys() <= is_open}
        return [changes for preprocessing, changes in distinct.items() if preprocessing != now]

    def _gain(self, changes: Changes, right: Any, images: int) -> float:
        """Estimates the gain in accuracy from a few of the images that are right now, and a few that are not."""
        gain = 0.0
        for side in right, ~right:
            if len(rows := np.flatnonzero(side)[: images // 2]):
                gain += side.mean() * (self._right(changes, rows).mean() - right[rows].mean())
        return gain

    def _right(self, changes: Changes, rows: Any) -> Any:
        try:
            answers = answers_with(self._classifier, self._changed(changes), [self._paths[row] for row in rows])
        except RuntimeError, AssertionError, ValueError:  # the network does not run at that size
            return np.zeros(len(rows), bool)
        return answers == self._labels[rows]

    def _changed(self, changes: Changes) -> Preprocessing:
        own, fields = self._classifier.preprocessing, dict(changes)
        if side := fields.pop("input_size", None):
            fields |= {"height": side, "width": side}
        fields |= {name: (fields[name] * 3)[: len(own.mean)] for name in ("mean", "std") if name in fields}
        return replace(own, **fields)
