"""Finding the labels among a sheet's columns, once the classifier's classes are known."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from oodgate.datasets.image_lists import Entry, read_list
from oodgate.datasets.image_sets import ImageSet
from oodgate.datasets.labelling import class_finder, refuse_strangers
from oodgate.errors import OodgateError
from oodgate.model.labels import ClassNames
from oodgate.progress import say, warn
from oodgate.text_files import column_name

_Column = list[str]  # a cell for each entry
_TICKS = {"1": True, "true": True, "0": False, "false": False, "": False}
_MOST_NAMED = 10


def with_labels(images: ImageSet, classes: ClassNames) -> ImageSet:
    """Takes them from whichever column holds them. Raises if a label or a folder is plainly no class."""
    for sheet in images.unread_sheets:
        warn(f"Not using {sheet}. If it holds the labels, give it in place of the folder.")
    entries = images.entries or [entry for sheet in images.sheets for entry in read_list(sheet)]
    headings = list(dict.fromkeys(heading for entry in entries for heading in entry.others))
    if headings and not any(entry.label for entry in entries):
        columns = {heading: [entry.others.get(heading, "") for entry in entries] for heading in headings}
        used, labels = _one_hot(columns, entries, classes) or _of_classes(columns, classes, images.source)
        if used:
            say(f"Taking the labels of {images.source} from {_some(used)}.")
            entries = [entry._replace(label=label) for entry, label in zip(entries, labels, strict=True)]
        headings = [heading for heading in headings if heading not in used]
    if headings and not (any(entry.label for entry in entries) and any(entry.group for entry in entries)):
        warn(f"Not using {_some(headings)} in {images.source}. To use a column, head it `label` or `group`.")
    images = replace(images.described_by(entries), entries=[], sheets=[], unread_sheets=[])
    refuse_strangers(images, classes)
    return images


def _one_hot(
    columns: dict[str, _Column], entries: list[Entry], classes: ClassNames
) -> tuple[list[str], _Column] | None:
    """Returns the headings used and the labels, if there is a column of ticks for each class."""
    is_class = _class_test(classes)
    ticks = {
        heading: [_TICKS[cell.casefold()] for cell in cells]
        for heading, cells in columns.items()
        if {cell.casefold() for cell in cells} <= _TICKS.keys()
        and (is_class(heading) or column_name(heading) != "unlabeled")  # Roboflow's
    }
    named = list(filter(is_class, columns))
    for heading in named:
        if odd := [cell for cell in columns[heading] if cell.casefold() not in _TICKS]:
            raise OodgateError(f"The column of the class {heading!r} holds {odd[0][:40]!r}, and takes only 0 and 1.")
    # A column that names no class is one of them all the same, if it is ticked only where none of them is.
    is_taken = list(map(any, zip(*(ticks[heading] for heading in named), strict=True))) or [False] * len(entries)
    used = [h for h in ticks if h in named or not any(map(all, zip(ticks[h], is_taken, strict=True)))]
    if not named and not (classes.are_numbers and len(used) == len(classes.labels)):
        return None
    labels = []
    for row, entry in enumerate(entries):
        own = [heading for heading in used if ticks[heading][row]]
        if len(own) > 1:
            raise OodgateError(f"{str(entry.path)!r} is marked as {_some(own)}. An image has one class.")
        labels.append(own[0] if own else "")
    return used, labels


def _of_classes(columns: dict[str, _Column], classes: ClassNames, source: Path) -> tuple[list[str], _Column]:
    """Returns the one column whose values are the classes: by name if any is, and otherwise by their count."""
    is_class, count = _class_test(classes), len(classes.labels)
    values = {heading: set(cells) - {""} for heading, cells in columns.items()}
    numbers = [set(map(str, range(first, first + count))) for first in (0, 1)]
    tests: list[Callable[[set[str]], bool]] = [
        lambda own: 2 * sum(map(is_class, own)) >= len(own),
        lambda own: classes.are_numbers and len(own) == count and not any(map(str.isdecimal, own)),
        numbers.__contains__,
    ]
    for test in tests:
        match [heading for heading, own in values.items() if test(own)]:
            case [heading]:
                return [heading], columns[heading]
            case [_, *_] as several:
                raise OodgateError(
                    f"The label in {source} could be any of {_some(several)}. Head the right one `label`."
                )
    return [], []


def _class_test(classes: ClassNames) -> Callable[[str], bool]:
    class_named = class_finder(classes)
    return lambda name: not classes.are_numbers and class_named(name) is not None


def _some(headings: list[str]) -> str:
    return ", ".join(map(repr, headings[:_MOST_NAMED])) + (" and more" if len(headings) > _MOST_NAMED else "")
