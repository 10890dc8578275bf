"""A text file or table that lists images: a path, and perhaps a label and a group."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from oodgate.errors import OodgateError
from oodgate.progress import warn
from oodgate.text_files import column_name, read_text, table_rows

LIST_SUFFIXES = ".txt", ".csv", ".tsv", ".lst", ".list"

_HEADINGS = {
    "label": ("label", "class", "classname", "labelname", "category", "target", "labels", "classid"),
    "group": ("group", "groupid", "visit", "visitid", "patient", "patientid", "camera", "cameraid"),
}
_LINES_TRIED = 200
_WHOLE_LINE = "\0"  # a delimiter that no text holds


class Entry(NamedTuple):
    path: Path
    label: str
    group: str


class _Layout(NamedTuple):
    delimiter: str
    path_column: int
    base: Path  # that relative paths start from


def read_list(source: Path) -> list[Entry]:
    lines = [line for line in read_text(source).split("\n") if not line.startswith("# ")]
    layout = _layout_of("\n".join(lines[:_LINES_TRIED]), source)
    rows = [dict(enumerate(row)) for row in _rows("\n".join(lines), layout.delimiter)]
    paths = [row.get(layout.path_column, "") for row in rows]
    # What stands above the first file is a title or a heading.
    files = (n for n, cell in enumerate(paths) if _is_file(layout.base, cell) or re.search(r"\.[a-zA-Z]{3,4}$", cell))
    first = next(files, 0)
    label, group = _columns(rows[first - 1] if first else {}, layout.path_column, source)
    return [
        # pandas writes whole numbers as 3.0 in a column that has gaps.
        Entry(_path(layout.base, cell), re.sub(r"^(\d+)\.0$", r"\1", row.get(label, "")), row.get(group, ""))
        for row, cell in zip(rows[first:], paths[first:], strict=True)
        if cell
    ]


def _layout_of(text: str, source: Path) -> _Layout:
    """The reading under which most lines name a file that exists."""
    found = {}
    for delimiter in _WHOLE_LINE, "\t", ",", ";", " ":
        rows = _rows(text, delimiter)
        for column in range(min(30, max(map(len, rows), default=0))):
            for base in source.parent, Path():
                cells = (row[column] for row in rows if column < len(row))
                found[_Layout(delimiter, column, base)] = sum(_is_file(base, cell) for cell in cells)
    if not any(found.values()):
        raise OodgateError(
            f"{source} lists no file that exists. Each line needs an image's whole file name, as an absolute path "
            "or one from the list's folder."
        )
    return max(found, key=found.__getitem__)


def _rows(text: str, delimiter: str) -> list[list[str]]:
    if delimiter == " ":  # a path with spaces is followed by one label, and a path without by a label with spaces
        return [re.split(r"(?<=\.\w{3})\s+|(?<=\.\w{4})\s+", line.strip(), maxsplit=1) for line in text.split("\n")]
    return table_rows(text, delimiter)


def _columns(above: dict[int, str], path_column: int, source: Path) -> tuple[int, int]:
    """Those of the label and the group, or -1. With no headings, they follow the path."""
    headings = {index: cell for index, cell in above.items() if cell and index != path_column}
    if not headings:
        return path_column + 1, path_column + 2
    names = {index: column_name(heading) for index, heading in headings.items()}
    columns = []
    for role, accepted in _HEADINGS.items():
        exact = [index for index, name in names.items() if name == role]
        matches = exact or [index for index, name in names.items() if name in accepted]
        if len(matches) > 1:
            choices = " or ".join(repr(headings[index]) for index in matches)
            raise OodgateError(f"The {role} in {source} could be {choices}. Head the right column `{role}`.")
        columns.append(matches[0] if matches else -1)
    unused = [repr(heading) for index, heading in headings.items() if index not in columns]
    if unused and -1 in columns:
        warn(f"Not using {', '.join(unused)} in {source}. To use a column, head it `label` or `group`.")
    return columns[0], columns[1]


def _path(base: Path, cell: str) -> Path:
    return base / os.path.expanduser(cell.replace("\\", "/"))  # noqa: PTH111 - never raises


def _is_file(base: Path, cell: str) -> bool:
    return os.path.isfile(_path(base, cell))  # noqa: PTH113 - Path.is_file raises for a name that is too long
