"""The commands that run a bundle over files."""

from pathlib import Path
from typing import Any

import click

from oodgate.bundle.reader import Bundle
from oodgate.cli import options
from oodgate.cli.options import SHARE
from oodgate.predictions.replies import DEFAULT_TOP


@click.command(cls=options.Command)
@click.argument("paths", nargs=-1, required=True, type=click.Path(path_type=Path, readable=False))
@options.bundle
@click.option("--csv", "as_csv", is_flag=True, help="Print a spreadsheet instead of JSON lines.")
@click.option("--top", type=click.IntRange(1), default=DEFAULT_TOP, help="How many classes to list.")
@click.option("--false-alarm-rate", type=SHARE, help="Decide at this rate instead of the bundle's.")
@click.option("--error-rate", type=SHARE, help="Mark answers confident at this rate instead of the bundle's.")
@options.device
@options.bf16
def score(*, bundle: Path, as_csv: bool, **given: Any) -> None:
    """Print a prediction for each image in PATHS, which are images, folders or lists."""
    from oodgate.offline.score import predictions, print_csv, print_json_lines

    (print_csv if as_csv else print_json_lines)(predictions(Bundle.open(bundle), **given))


@click.command(cls=options.Command)
@options.bundle
@options.id_images
@options.ood_sets
@click.option("--corruptions", is_flag=True, help="Add damaged copies, and false alarms after harmless changes.")
@click.option("--odin", is_flag=True, help="Add ODIN, which is several times slower than the rest together.")
@click.option(
    "--unknown-share", type=SHARE, default=0.1, help="The share of OOD traffic at which to give the total error."
)
@options.json_file
@options.report
@options.device
def evaluate(
    *,
    bundle: Path,
    id_images: Path,
    ood: dict[str, Path],
    corruptions: bool,
    odin: bool,
    unknown_share: float,
    json_file: Path | None,
    report: Path | None,
    device: str,
) -> None:
    """Measure how well each of a bundle's detectors tells your images from others."""
    if not (ood or corruptions):
        raise click.UsageError("Give at least one --ood NAME=DIR, or --corruptions.")
    from oodgate.offline.evaluate import evaluate
    from oodgate.offline.report import as_html, as_json, as_text

    evaluation = evaluate(
        Bundle.open(bundle),
        id_images,
        ood,
        unknown_share=unknown_share,
        with_corruptions=corruptions,
        with_odin=odin,
        device=device,
    )
    click.echo(as_text(evaluation))
    if json_file:
        json_file.write_text(as_json(evaluation))
    if report:
        report.write_bytes(as_html(evaluation))
