"""From the names of images' folders, or their labels in a list, to the classifier's class numbers."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from oodgate.datasets.agreement import Classes, accuracy, beats_chance
from oodgate.datasets.image_sets import ImageSet
from oodgate.errors import OodgateError
from oodgate.model.labels import ClassNames
from oodgate_detectors.fitset import UNLABELLED

_Names = tuple[str, ...]  # an image's folders, or its label
_LEAST_AGREEMENT = 0.25


def refuse_strangers(images: ImageSet, classes: ClassNames) -> None:
    """Refuses the folders and labels that are plainly no classes, before the classifier has seen any image."""
    found = {} if classes.are_numbers else _by_name(images, classes)
    if found and _surely_classes(images, found):
        _refuse_unmatched(images, found, classes)


def refuse_unlabelled(images: ImageSet) -> None:
    if not any(images.names.values()):
        raise OodgateError(
            f"A promise on errors needs labels, and the images in {images.source} have none. Put them in a folder for "
            "each class, or list them in a CSV of paths and labels. `--error-rate none` makes no such promise."
        )


def labels_of(images: ImageSet, paths: Sequence[Path], classes: ClassNames, predicted: Classes) -> Classes:
    """A class or UNLABELLED for each path. The predictions settle whether numbers count from 0 or from 1."""
    found = {} if classes.are_numbers else _by_name(images, classes)
    labels = _for_paths(found, images, paths)
    # One folder among many may share a class's name by chance, but then its images are not of that class.
    if not (found and (_surely_classes(images, found) or accuracy(labels, predicted) >= _LEAST_AGREEMENT)):
        found = _by_number(images, paths, classes, predicted)
    if found:
        _refuse_unmatched(images, found, classes)
    return _for_paths(found, images, paths)


def names_from_folders(images: ImageSet, paths: Sequence[Path], count: int, predicted: Classes) -> ClassNames | None:
    """For a classifier with no class names: the images' own, in the order that its training most likely had.

    torchvision sorts them as text, and timm as numbers where they hold numbers.
    """
    own = {names[-1] for names in images.names.values() if names}
    if len(own) != count:
        return None
    candidates = []
    for order in sorted(own, key=_natural), sorted(own):
        found = {names: order.index(names[-1]) for names in set(images.names.values()) if names}
        candidates.append((_for_paths(found, images, paths), order))
    labels, order = max(candidates, key=lambda candidate: accuracy(candidate[0], predicted))
    are_classes = images.names_are_labels or beats_chance(labels, predicted, in_any_order=True)
    return ClassNames(order, []) if are_classes else None


def class_finder(classes: ClassNames) -> Callable[[str], int | None]:
    """Returns a function from a name, however its case and spaces are written, to its class's number."""
    exact, folded = _numbering(classes, str), _numbering(classes, fold)
    return lambda name: exact.get(name, folded.get(fold(name)))


def _by_name(images: ImageSet, classes: ClassNames) -> dict[_Names, int]:
    """The deepest folder that names a class labels an image, as Apple does in Fruit/Apple/day-1."""
    class_named, found = class_finder(classes), {}
    for names in set(images.names.values()):
        for name in "/".join(names), *reversed(names):
            if (number := class_named(name)) is not None:
                found[names] = number
                break
    return found


def _by_number(images: ImageSet, paths: Sequence[Path], classes: ClassNames, predicted: Classes) -> dict[_Names, int]:
    count = len(classes.labels)
    numbers = {
        names: int(number)
        for names in set(images.names.values())
        for number in [name for name in names if re.fullmatch(r"[0-9]{1,6}", name)][:1]
    }
    readings = [{names: n - first for names, n in numbers.items() if 0 <= n - first < count} for first in (0, 1)]
    found = max(readings, key=lambda reading: (_for_paths(reading, images, paths) == predicted).sum())
    whole = [reading for reading in readings if len(reading) == len(numbers) and len(set(reading.values())) == count]
    if whole:
        found = whole[0]
    elif not (images.names_are_labels or beats_chance(_for_paths(found, images, paths), predicted)):
        return {}  # they number days or cameras
    if images.names_are_labels:
        _refuse_unmatched(images, found, classes)
    return found


def _surely_classes(images: ImageSet, found: dict[_Names, int]) -> bool:
    return images.names_are_labels or len(_strangers(images, found)) <= len(set(found.values()))


def _strangers(images: ImageSet, found: dict[_Names, int]) -> set[str]:
    """Returns the outermost folders, or the labels, that name no class and hold none."""
    parents = {names[:depth] for names in found for depth in range(1, len(names) + 1)}
    strangers = set()
    for names in set(images.names.values()) - found.keys() - parents - {()}:
        depth = next((depth for depth in range(1, len(names)) if names[:depth] not in parents), len(names))
        strangers.add("/".join(names[:depth]))
    return strangers


def _refuse_unmatched(images: ImageSet, found: dict[_Names, int], classes: ClassNames) -> None:
    strangers = _strangers(images, found)
    if not strangers:
        return
    shown = ", ".join(map(repr, sorted(strangers)[:10]))
    known = ", ".join(map(repr, classes.labels[:10])) + (" and more" if len(classes.labels) > 10 else "")
    raise OodgateError(
        f"No class is named {shown} in {images.source}, so those images would be taken for known ones. "
        f"Correct the {'label' if images.names_are_labels else 'folder name'}, or move unknown classes out: "
        f"`--outliers` and `--ood` take them. The classes are {known}."
        + (" Name them with --labels." if classes.are_numbers else "")
    )


def _for_paths(found: dict[_Names, int], images: ImageSet, paths: Sequence[Path]) -> Classes:
    return np.array([found.get(images.names[path], UNLABELLED) for path in paths], dtype=np.int64)


def _numbering(classes: ClassNames, spelling: Callable[[str], str]) -> dict[str, int]:
    numbers: dict[str, int] = {}
    for names in classes.ids, classes.labels:
        own: dict[str, int] = {}
        for index, name in enumerate(map(spelling, names)):
            own[name] = UNLABELLED if name in own else index  # ImageNet has two cranes
        numbers |= own
    return numbers


def fold(name: str) -> str:
    return re.sub(r"[-_\s]+", " ", unicodedata.normalize("NFC", name).casefold())  # macOS stores accents decomposed


def _natural(name: str) -> list[str]:
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", name.lower())]
