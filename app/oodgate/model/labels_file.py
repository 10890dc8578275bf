"""A file of class names, as people keep them: lines, numbered lines, a table or JSON."""

import itertools
import re
from pathlib import Path

import msgspec

from oodgate.errors import ModelError
from oodgate.model.labels import NAME_KEYS, ClassNames, in_class_order, names_from
from oodgate.text_files import column_name, read_text, table_rows

_MOST_COLUMNS = 100
_NUMBER_FIRST = re.compile(r"(?P<number>\d+)(?P<mark>\s*[:.,;)=]\s*|\s+-\s+|\s+)(?P<name>\S.*)")
_NUMBER_LAST = re.compile(r"(?P<name>.*?\S)(?P<mark>\s*+[:,;=]\s*+| *+\t\s*+)(?P<number>\d++)")
_WORDNET = re.compile(r"(n\d{8})[\s,;:]+(\S.*)")
_NAME_COLUMNS = "classname", "labelname", "name", "label", "class", "category", "classes", "labels", "names"
_NUMBER_COLUMNS = "index", "idx", "id", "classid", "classindex", "labelid", "number"
_HEADINGS = *_NAME_COLUMNS, *_NUMBER_COLUMNS, "path", "file", "filename", "image", "imageid"


def read_labels(path: Path) -> ClassNames:
    text, suffix = read_text(path), path.suffix.lower()
    if not text.strip():
        raise ModelError(f"{path} is empty.")
    if suffix == ".json":
        return _from_json(text, path)
    lines = [line.strip() for line in text.split("\n") if line.strip()]
    if suffix in (".csv", ".tsv") or len(lines) == 1:
        lines = _column_of_names(text, path)
    else:
        lines = _without_numbers(lines, path)
    synsets = [match for match in map(_WORDNET.fullmatch, lines) if match]
    if len(synsets) == len(lines):
        return ClassNames([match[2] for match in synsets], [match[1] for match in synsets])
    return ClassNames(lines, [])


def _from_json(text: str, path: Path) -> ClassNames:
    try:
        content = msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ModelError(f"{path} is not JSON: {error}") from error
    inner = [content.get(key) for key in NAME_KEYS] if isinstance(content, dict) else []
    for names in filter(None, map(names_from, [*inner, content])):
        return names
    raise ModelError(f'{path} must be a list of class names, or an object like {{"0": "cat", "1": "dog"}} with no gap.')


def _without_numbers(lines: list[str], path: Path) -> list[str]:
    for pattern in _NUMBER_FIRST, _NUMBER_LAST:
        matches = [match for match in map(pattern.fullmatch, lines) if match]
        if len(matches) < len(lines):
            continue
        names = in_class_order([match["number"] for match in matches], [match["name"] for match in matches])
        if names and 2 * len(set(names)) > len(names) + 1:  # "1 euro" and "2 euro" are names
            return names
        if not names and all(match["mark"].strip() == ":" for match in matches):
            raise ModelError(f"The numbers in {path} must count each class once, from 0 or from 1.")
    return lines


def _column_of_names(text: str, path: Path) -> list[str]:
    tables = [table_rows(text, delimiter) for delimiter in ",;\t"]
    rows = max(tables, key=lambda table: sum(len(row) > 1 for row in table))
    if len(rows) <= 1:
        cells = [cell for row in rows for cell in row if cell]
        if 2 * sum(column_name(cell) in _HEADINGS for cell in cells) >= len(cells):
            raise ModelError(f"{path} has only a line of headings, and no class names under it.")
        return cells
    columns = _columns(rows)
    numbers = [heading for heading, cells in columns.items() if in_class_order(cells, cells)]
    texts = [heading for heading in columns if heading not in numbers]
    named = [heading for heading in _NAME_COLUMNS if heading in texts][:1] or texts or numbers[:1]
    names = [" ".join(cells) for cells in zip(*(columns[heading] for heading in named), strict=True)]
    is_one_name = len(named) == 1 or all(map(_WORDNET.fullmatch, names))
    has_bad_numbers = not numbers and any(heading in _NUMBER_COLUMNS for heading in columns)
    if not (names and all(names) and is_one_name) or has_bad_numbers:
        raise ModelError(
            f"{path} needs a column headed `name` with a name in every row. "
            "A column of class numbers, if there is one, must count each class once, from 0 or from 1."
        )
    others = [heading for heading in numbers if heading not in named]
    order = [heading for heading in others if heading in _NUMBER_COLUMNS + _NAME_COLUMNS] or others
    return (in_class_order(columns[order[0]], names) if order else None) or names


def _columns(rows: list[list[str]]) -> dict[str, list[str]]:
    """Those that are not empty, by heading or else by place. Title rows above the headings are dropped."""
    headings: dict[int, str] = {}
    for number, row in enumerate(rows[:10]):
        if set(map(column_name, row)) & {*_NAME_COLUMNS, *_NUMBER_COLUMNS}:
            headings, rows = dict(enumerate(map(column_name, row))), rows[number + 1 :]
            break
    columns = enumerate(itertools.islice(itertools.zip_longest(*rows, fillvalue=""), _MOST_COLUMNS))
    return {headings.get(place) or str(place): list(cells) for place, cells in columns if any(cells)}
