"""The commands that run a bundle over files."""

import json
from pathlib import Path
from typing import Any

import click

from oodgate.bundle.reader import Bundle
from oodgate.cli import options
from oodgate.cli.options import FOLDER, NEW_FILE, SHARE
from oodgate.predictions.replies import DEFAULT_TOP


@click.command()
@click.argument("paths", nargs=-1, required=True, type=click.Path(path_type=Path, readable=False))
@options.bundle
@click.option("--csv", "as_csv", is_flag=True, help="Print a spreadsheet instead of JSON lines.")
@click.option("--top", type=click.IntRange(1), default=DEFAULT_TOP, help="How many classes to list.")
@click.option("--false-alarm-rate", type=SHARE, help="Decide at this rate instead of the bundle's.")
@options.device
def score(*, bundle: Path, as_csv: bool, **given: Any) -> None:
    """Print a prediction for each image in PATHS, which are files or folders."""
    from oodgate.offline.score import predictions, print_csv, print_json_lines

    (print_csv if as_csv else print_json_lines)(predictions(Bundle.open(bundle), **given))


@click.command()
@options.bundle
@click.option(
    "--id", "id_folder", type=FOLDER, required=True, help="In-distribution images that the bundle has not seen."
)
@click.option("--ood", multiple=True, metavar="NAME=DIR", callback=options.pairs, help="A set that should be rejected.")
@click.option("--corruptions", is_flag=True, help="Add blurred and digitally damaged copies, at five strengths.")
@click.option("--odin", is_flag=True, help="Add ODIN, which is several times slower than the rest together.")
@click.option("--json", "json_file", type=NEW_FILE, help="Write every figure here.")
@click.option("--report", type=NEW_FILE, help="Write a self-contained HTML report here.")
@options.device
def evaluate(
    *,
    bundle: Path,
    id_folder: Path,
    ood: dict[str, str],
    corruptions: bool,
    odin: bool,
    json_file: Path | None,
    report: Path | None,
    device: str,
) -> None:
    """Measure how well each of a bundle's detectors tells your images from others."""
    if not (ood or corruptions):
        raise click.UsageError("Give at least one --ood NAME=DIR, or --corruptions.")
    folders: dict[str, Any] = {name: FOLDER(Path(folder).expanduser()) for name, folder in ood.items()}
    for file in filter(None, (json_file, report)):
        file.parent.mkdir(parents=True, exist_ok=True)
    from oodgate.offline.evaluate import evaluate
    from oodgate.offline.report import as_html, as_table

    evaluation = evaluate(
        Bundle.open(bundle), id_folder, folders, with_corruptions=corruptions, with_odin=odin, device=device
    )
    click.echo(as_table(evaluation))
    if json_file:
        json_file.write_text(json.dumps(evaluation.figures, indent=2) + "\n")
    if report:
        report.write_text(as_html(evaluation), "utf-8", "backslashreplace")
