"""Reading the text files and tables that users write, and writing cells that a spreadsheet leaves alone."""

import csv
import io
import re
from pathlib import Path

from oodgate.errors import OodgateError

_MOST_BYTES = 256 * 2**20
_NOT_READ_AS_TEXT = re.compile(r"'*(\s*[=+\-@]|[\t\r\n]|(?=.*\d)[\d\s.,:/%eE+-]*$)")


def read_text(path: Path) -> str:
    if path.stat().st_size > _MOST_BYTES:
        raise OodgateError(f"{path} is over the limit of {_MOST_BYTES:,} bytes for a text file.")
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise OodgateError(f"{path} is not UTF-8 text. Save it as UTF-8, which Excel calls CSV UTF-8.")
    return text


def table_rows(text: str, delimiter: str) -> list[list[str]]:
    """With cells trimmed, and empty rows left out."""
    try:
        rows = list(csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=delimiter != "\t"))
    except csv.Error as error:
        raise OodgateError(f"The table cannot be read: {error}. Is a quotation mark left open?") from error
    trimmed = ([cell.strip() for cell in row] for row in rows)
    return [row for row in trimmed if any(row)]


def column_name(heading: str) -> str:
    """So that `File Name`, `file_name` and `filename` are one."""
    return "".join(filter(str.isalnum, heading.casefold()))


def as_cell[T](value: T) -> T | str:
    """An apostrophe stops a spreadsheet from running a cell as a formula, or turning it into a number or a date."""
    return f"'{value}" if isinstance(value, str) and _NOT_READ_AS_TEXT.match(value) else value


def from_cell(cell: str) -> str:
    """Undoes `as_cell`."""
    return cell.removeprefix("'") if _NOT_READ_AS_TEXT.match(cell) else cell
