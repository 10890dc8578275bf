"""The commands that run a bundle over files."""

from pathlib import Path
from typing import Any

import click

from oodgate.bundle.reader import Bundle
from oodgate.cli import options
from oodgate.cli.options import IMAGES, NEW_FILE, SHARE
from oodgate.predictions.replies import DEFAULT_TOP


@click.command()
@click.argument("paths", nargs=-1, required=True, type=click.Path(path_type=Path, readable=False))
@options.bundle
@click.option("--csv", "as_csv", is_flag=True, help="Print a spreadsheet instead of JSON lines.")
@click.option("--top", type=click.IntRange(1), default=DEFAULT_TOP, help="How many classes to list.")
@click.option("--false-alarm-rate", type=SHARE, help="Decide at this rate instead of the bundle's.")
@options.device
def score(*, bundle: Path, as_csv: bool, **given: Any) -> None:
    """Print a prediction for each image in PATHS, which are images, folders or lists."""
    from oodgate.offline.score import predictions, print_csv, print_json_lines

    (print_csv if as_csv else print_json_lines)(predictions(Bundle.open(bundle), **given))


@click.command()
@options.bundle
@click.option(
    "--id", "id_images", type=IMAGES, required=True, help="In-distribution images that the bundle has not seen."
)
@click.option("--ood", multiple=True, metavar="NAME=DIR", callback=options.pairs, help="A set that should be rejected.")
@click.option("--corruptions", is_flag=True, help="Add damaged copies, and false alarms after harmless changes.")
@click.option("--odin", is_flag=True, help="Add ODIN, which is several times slower than the rest together.")
@click.option("--json", "json_file", type=NEW_FILE, help="Write every figure here.")
@click.option("--report", type=NEW_FILE, help="Write a self-contained HTML report here.")
@options.device
def evaluate(
    *,
    bundle: Path,
    id_images: Path,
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
    sets: dict[str, Any] = {name: IMAGES(Path(source).expanduser()) for name, source in ood.items()}
    for file in filter(None, (json_file, report)):
        file.parent.mkdir(parents=True, exist_ok=True)
    from oodgate.offline.evaluate import evaluate
    from oodgate.offline.report import as_html, as_json, as_text

    evaluation = evaluate(
        Bundle.open(bundle), id_images, sets, with_corruptions=corruptions, with_odin=odin, device=device
    )
    click.echo(as_text(evaluation))
    if json_file:
        json_file.write_text(as_json(evaluation))
    if report:
        report.write_bytes(as_html(evaluation))
