"""A text file or table that lists images: a path or an id, and perhaps a label, a group and other columns."""

import itertools
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from oodgate.datasets.finders import Finder, by_name_near, by_path_from
from oodgate.errors import OodgateError
from oodgate.text_files import column_name, read_text, table_rows

LIST_SUFFIXES = ".txt", ".csv", ".tsv", ".lst", ".list", ".jsonl"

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
    others: dict[str, str]  # the remaining cells, by heading


class _Layout(NamedTuple):
    delimiter: str
    path_column: int
    finder: Finder


def read_list(source: Path) -> list[Entry]:
    text = _as_a_table(source) if source.suffix.lower() == ".jsonl" else read_text(source)
    lines = [line for line in text.split("\n") if not line.startswith(("# ", "sep="))]
    layout = _layout_of("\n".join(lines[:_LINES_TRIED]), source)
    # pandas writes whole numbers as 3.0 in a column that has gaps.
    table = ([re.sub(r"^(\d+)\.0$", r"\1", cell) for cell in row] for row in _rows("\n".join(lines), layout.delimiter))
    rows = [dict(enumerate(row)) for row in table]
    cells = [row.get(layout.path_column, "") for row in rows]
    # What stands above the first file is a title or a heading.
    files = (
        n for n, cell in enumerate(cells) if layout.finder.finds(cell) or re.search(r"\.[a-zA-Z]{3,4}$|^\d+$", cell)
    )
    first = next(files, 0)
    above = rows[first - 1] if first else {}
    headings = {index: cell for index, cell in above.items() if cell and index != layout.path_column}
    label, group = _columns(headings, source) if headings else (layout.path_column + 1, layout.path_column + 2)
    others = {index: heading for index, heading in headings.items() if index not in (label, group)}
    return [
        Entry(
            layout.finder.path_of(cell),
            row.get(label, ""),
            row.get(group, ""),
            {heading: row[index] for index, heading in others.items() if row.get(index)},
        )
        for row, cell in zip(rows[first:], cells[first:], strict=True)
        if cell
    ]


def _as_a_table(source: Path) -> str:
    """Returns the JSON lines as tab-separated text, under the first line's keys."""
    try:
        records = msgspec.json.Decoder(dict[str, Any]).decode_lines(read_text(source))
    except (msgspec.DecodeError, RecursionError) as error:
        raise OodgateError(f"{source} does not have a JSON object on each line: {error}") from error
    keys = list(records[0]) if records else []
    rows = [keys, *(["" if record.get(key) is None else record[key] for key in keys] for record in records)]
    return "\n".join("\t".join(re.sub(r'[\t\n\r"]', " ", str(cell)) for cell in row) for row in rows)


def _layout_of(text: str, source: Path) -> _Layout:
    """Returns the reading under which the most files are found: by their paths, or else by their names alone."""
    tables = {delimiter: _rows(text, delimiter) for delimiter in (_WHOLE_LINE, "\t", ",", ";", " ")}
    found = _files_found(tables, map(by_path_from, [source.parent, Path()])) or _files_found(
        tables, by_name_near(source)
    )
    if not found:
        raise OodgateError(
            f"{source} lists no file that exists. Each line needs an image's path, absolute or from the list's folder, "
            "or the name of an image in a folder beside the list."
        )
    best = max(found, key=found.__getitem__)
    rivals = [one.finder for one in found if one[:2] == best[:2] and found[one] == found[best] and one.finder.by_name]
    named_alike = [one for one in rivals if column_name(source.stem) in column_name(one.folder.name)]  # as train.csv
    if len(rivals) > 1 and len(named_alike) != 1:
        folders = " or ".join(str(finder.folder) for finder in rivals[:5])
        raise OodgateError(f"The images of {source} could be those in {folders}. Move it into the right one.")
    return best._replace(finder=named_alike[0]) if len(rivals) > 1 else best


def _files_found(tables: dict[str, list[list[str]]], finders: Iterable[Finder]) -> dict[_Layout, float]:
    found = {}
    for finder, (delimiter, rows) in itertools.product(finders, tables.items()):
        for column, cells in enumerate(itertools.islice(itertools.zip_longest(*rows, fillvalue=""), 30)):
            # Numbered files would match pandas's row numbers too, and those have no heading.
            weight = 0.5 if finder.by_name and column_name(cells[0]) in ("", "unnamed0") else 1
            if count := sum(map(finder.finds, set(cells))):
                found[_Layout(delimiter, column, finder)] = weight * count
    return found


def _rows(text: str, delimiter: str) -> list[list[str]]:
    if delimiter == " ":  # a path with spaces is followed by one label, and a path without by a label with spaces
        return [re.split(r"(?<=\.\w{3})\s+|(?<=\.\w{4})\s+", line.strip(), maxsplit=1) for line in text.split("\n")]
    return table_rows(text, delimiter)


def _columns(headings: dict[int, str], source: Path) -> tuple[int, int]:
    """Returns those of the label and the group, or -1."""
    names = {index: column_name(heading) for index, heading in headings.items()}
    columns = []
    for role, accepted in _HEADINGS.items():
        exact = [index for index, name in names.items() if name == role]
        matches = exact or [index for index, name in names.items() if name in accepted]
        if len(matches) > 1:
            choices = " or ".join(repr(headings[index]) for index in matches)
            raise OodgateError(f"The {role} in {source} could be {choices}. Head the right column `{role}`.")
        columns.append(matches[0] if matches else -1)
    return columns[0], columns[1]
