"""Predictions for files, as JSON lines or as a spreadsheet."""

import csv
import json
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from oodgate.bundle.reader import Bundle
from oodgate.datasets.files import image_files
from oodgate.datasets.image_lists import LIST_SUFFIXES, read_list
from oodgate.engine.backends import Needs
from oodgate.engine.devices import resolve_device
from oodgate.engine.selection import checked_engine
from oodgate.errors import OodgateError
from oodgate.extraction.runner import ProgressRunner
from oodgate.options import GateOptions, PredictOptions
from oodgate.predictions.judge import Judge
from oodgate.predictions.replies import ERROR_FIELDS, ErrorReply, Prediction
from oodgate.text_files import as_cell

_LAST_FIELDS = *ERROR_FIELDS, "resembles"
_FIELDS = [name for name in Prediction.model_fields if name not in ("top", *_LAST_FIELDS)]
_COLUMNS = ["number", "path", *_FIELDS, "error", "message", *_LAST_FIELDS]


def predictions(paths: Iterable[Path], **given: Any) -> Iterator[dict[str, Any]]:
    """Yields a row for each image at these paths. The options are those of GateOptions and PredictOptions."""
    files = [file for path in paths for file in _files_in(path)]
    if not files:
        raise OodgateError("There are no images at the paths given.")
    asked = PredictOptions(**{name: given.pop(name) for name in PredictOptions.model_fields.keys() & given})
    for path, reply in replies(GateOptions(**given), files, "Scoring", asked):
        yield {"path": str(path), **reply.model_dump(mode="json", exclude_none=True)}


def replies(
    options: GateOptions, files: list[Path], title: str, asked: PredictOptions
) -> Iterator[tuple[Path, Prediction | ErrorReply]]:
    """Yields what the server would answer. Unlike a Gate, it knows whether the job is long enough to compile for."""
    bundle = Bundle.open(options.bundle)
    judge = Judge(bundle)
    terms = judge.terms_for(asked.false_alarm_rate, asked.error_rate)
    device = resolve_device(options.device, bundle.manifest.form)
    engine = checked_engine(bundle, Needs(device=device, images=len(files), bf16=options.bf16))
    with ProgressRunner(engine.backend) as runner:
        for path, outcome in runner.files(files, engine.reader(asked.top), title):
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
            sheet.writerow({"number": number} | {column: as_cell(value) for column, value in row.items()})


def _files_in(path: Path) -> list[Path]:
    is_list = path.suffix.lower() in LIST_SUFFIXES and path.is_file()
    return [entry.path for entry in read_list(path)] if is_list else image_files(path)
