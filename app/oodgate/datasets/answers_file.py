"""The CSV of a person's answers: path, belongs and label."""

import csv
import io
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from oodgate.errors import OodgateError
from oodgate.text_files import as_cell, column_name, from_cell, read_text, table_rows

MOST_LABEL_LENGTH = 200
_HEADINGS = ["path", "belongs", "label"]
_BELONGS = dict.fromkeys(["yes", "y", "true", "1"], True) | dict.fromkeys(["no", "n", "false", "0"], False)
_LOST_IN_A_SHEET = re.compile(r"[\r\n\ud800-\udfff]|\s$")


class Answer(NamedTuple):
    belongs: bool
    label: str = ""  # a class if it belongs, and otherwise any name


class _Sheet(NamedTuple):
    delimiter: str
    headings: list[str]  # as the user wrote them, with any columns of their own
    rows: list[dict[int, str]]

    def column(self, name: str) -> int:
        return list(map(column_name, self.headings)).index(name)


class AnswersFile:
    """Read anew at each use, since a spreadsheet may have saved it in between. A path's last row counts."""

    def __init__(self, path: Path, images: Path, remembered: Callable[[Path], bool] = lambda _: False) -> None:
        """`remembered` says whether a file that is gone was once at a path."""
        self.path, self._remembered = absolute(path), remembered
        self._bases = self.path.parent, Path.cwd(), images

    def read(self) -> dict[Path, Answer]:
        """Returns the answers by absolute path, the oldest first."""
        sheet, answers = self._sheet(), dict[Path, Answer]()
        columns = list(map(sheet.column, _HEADINGS))
        for row in sheet.rows:
            cell, belongs, label = (from_cell(row.get(column, "")) for column in columns)
            if not belongs:
                continue
            if belongs.casefold() not in _BELONGS:
                raise OodgateError(f"{self.path} says {belongs[:40]!r} of {cell[:200]!r}. `belongs` is yes or no.")
            if len(label) > MOST_LABEL_LENGTH:
                raise OodgateError(f"The label of {cell[:200]!r} in {self.path} is over {MOST_LABEL_LENGTH} letters.")
            path = self._file_named(cell)
            answers.pop(path, None)
            answers[path] = Answer(_BELONGS[belongs.casefold()], " ".join(label.split()))
        return answers

    def write(self, changes: Mapping[Path, Answer | None]) -> None:
        """Saves these answers, or withdraws those that are None, and leaves the rest of the sheet as it is."""
        sheet = self._sheet()
        columns = list(map(sheet.column, _HEADINGS))
        paths = [self._file_named(from_cell(row.get(columns[0], ""))) for row in sheet.rows]
        earlier = dict(zip(paths, sheet.rows, strict=True))
        rows = [row for path, row in zip(paths, sheet.rows, strict=True) if path not in changes]
        for path, answer in changes.items():
            shortest = path.relative_to(self.path.parent) if path.is_relative_to(self.path.parent) else path
            cells = str(shortest), "" if answer is None else "yes" if answer.belongs else "no", answer and answer.label
            row = earlier.get(path, {}) | dict(zip(columns, (as_cell(cell or "") for cell in cells), strict=True))
            if answer or any(cell for column, cell in row.items() if column not in columns):
                rows.append(row)
        self._save(sheet._replace(rows=rows))

    def _sheet(self) -> _Sheet:
        text = re.sub(r"\Asep=.\n", "", read_text(self.path)) if self.path.exists() else ""
        if not text.strip():
            return _Sheet(",", _HEADINGS, [])
        for delimiter in ",;\t":
            rows = table_rows(text, delimiter)
            names = list(map(column_name, rows[0])) if rows else []
            if {"path", "belongs"} <= set(names):
                headings = rows.pop(0) + ([] if "label" in names else ["label"])
            elif names[1:] and names[1] in _BELONGS:
                headings = _HEADINGS
            else:
                continue
            return _Sheet(delimiter, headings, [dict(enumerate(row)) for row in rows])
        raise OodgateError(f"{self.path} is no file of answers. Its first line should be: {','.join(_HEADINGS)}")

    def _file_named(self, cell: str) -> Path:
        spellings = dict.fromkeys([cell, cell.replace("\\", "/")])
        paths = [absolute(base / spelling) for spelling in spellings for base in self._bases]
        return next(filter(os.path.isfile, paths), None) or next(filter(self._remembered, paths), paths[0])

    def _save(self, sheet: _Sheet) -> None:
        text = io.StringIO()
        cells = (
            [row.get(column, "") for column in range(max(*row, len(sheet.headings) - 1) + 1)] for row in sheet.rows
        )
        csv.writer(text, delimiter=sheet.delimiter, lineterminator="\n").writerows([sheet.headings, *cells])
        target = self.path.resolve()
        draft = target.with_name(f".{target.name}.draft")
        # Without the byte-order mark Excel misreads accents.
        with draft.open("w", encoding="utf-8" if text.getvalue().isascii() else "utf-8-sig", newline="") as file:
            file.write(text.getvalue())
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)


def absolute(path: Path) -> Path:
    """Links are kept, since they are how the user knows the file."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def fits_in_a_sheet(path: Path) -> bool:
    return not _LOST_IN_A_SHEET.search(str(path))
