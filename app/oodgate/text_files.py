"""Reading the text files and tables that users write."""

import csv
import io
from pathlib import Path

from oodgate.errors import OodgateError

_MOST_BYTES = 256 * 2**20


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
