"""Predictions for files, as JSON lines or as a spreadsheet."""

import csv
import json
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from oodgate.bundle.reader import Bundle
from oodgate.engine.backends import Needs
from oodgate.engine.devices import resolve_device
from oodgate.engine.readout import outcomes
from oodgate.engine.runtimes.base import Encoded
from oodgate.engine.selection import open_gate
from oodgate.engine.task import Task
from oodgate.errors import OodgateError
from oodgate.offline.files import image_files
from oodgate.offline.image_lists import LIST_SUFFIXES, read_list
from oodgate.offline.progress import ProgressRunner
from oodgate.predictions.judge import Judge
from oodgate.predictions.outcomes import Outcome
from oodgate.predictions.replies import ERROR_FIELDS, ErrorReply, Prediction

_FIELDS = [name for name in Prediction.model_fields if name not in ("top", *ERROR_FIELDS)]
_COLUMNS = ["number", "path", *_FIELDS, "error", "message", *ERROR_FIELDS]
_NOT_READ_AS_TEXT = re.compile(r"\s*[=+\-@]|[\t\r\n]|[\d\s.,:/%eE+-]*\d[\d\s.,:/%eE+-]*$")


def predictions(bundle: Bundle, paths: Iterable[Path], **options: Any) -> Iterator[dict[str, Any]]:
    """A row for each image at these paths. The options are those of `replies`."""
    files = [file for path in paths for file in _files_in(path)]
    if not files:
        raise OodgateError("There are no images at the paths given.")
    for path, reply in replies(bundle, files, "Scoring", **options):
        yield {"path": str(path), **reply.model_dump(mode="json", exclude_none=True)}


def replies(
    bundle: Bundle,
    files: list[Path],
    title: str,
    *,
    device: str,
    bf16: bool = False,
    top: int = 1,
    false_alarm_rate: float | None = None,
    error_rate: float | None = None,
) -> Iterator[tuple[Path, Prediction | ErrorReply]]:
    """What the server would answer."""
    judge = Judge(bundle)
    terms = judge.terms_for(false_alarm_rate, error_rate)
    gate = open_gate(
        bundle, Needs(device=resolve_device(device, bundle.manifest.precision), images=len(files), bf16=bf16)
    )

    def read(tasks: list[Task], encoded: Encoded) -> list[Outcome]:
        return outcomes(gate.scorer(encoded), [top] * len(tasks))

    with ProgressRunner(gate.backend) as runner:
        for path, outcome in runner.files(files, read, title):
            yield path, judge.reply(outcome, terms)
    if len(runner.skipped) == len(files):
        raise OodgateError("None of the files is a readable image.")


def print_json_lines(rows: Iterable[dict[str, Any]]) -> None:
    for row in rows:
        print(json.dumps(row))


def print_csv(rows: Iterable[dict[str, Any]]) -> None:
    # Without the byte-order mark Excel misreads accents.
    with open(
        sys.stdout.fileno(), "w", encoding="utf-8-sig", errors="backslashreplace", newline="", closefd=False
    ) as out:
        sheet = csv.DictWriter(out, _COLUMNS, extrasaction="ignore")
        sheet.writeheader()
        for number, row in enumerate(rows, 1):
            problem = row.get("error")
            if problem:
                row |= {"error": problem["code"], "message": problem["message"]}
            sheet.writerow({"number": number} | {column: _as_text(value) for column, value in row.items()})


def _files_in(path: Path) -> list[Path]:
    is_list = path.suffix.lower() in LIST_SUFFIXES and path.is_file()
    return [entry.path for entry in read_list(path)] if is_list else image_files(path)


def _as_text(value: object) -> object:
    """An apostrophe stops a spreadsheet from running a cell as a formula, or turning it into a number or a date."""
    return f"'{value}" if isinstance(value, str) and _NOT_READ_AS_TEXT.match(value) else value
