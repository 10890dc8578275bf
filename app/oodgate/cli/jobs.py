"""The commands that parse their options, call the library and print its result."""

import json
import sys
from pathlib import Path
from typing import Any

import click

import oodgate
from oodgate.bundle.reader import Bundle
from oodgate.cli.command import Command
from oodgate.options import (
    CalibrateOptions,
    CompareOptions,
    EvaluateOptions,
    FitOptions,
    GateOptions,
    PredictOptions,
    ReviewOptions,
    TeachOptions,
)
from oodgate.reports.summary import summarise
from oodgate.settings import DEFAULT_BUNDLE


@click.command(cls=Command, fields_of=[FitOptions])
def fit(**given: Any) -> None:
    """Make a bundle from a classifier and images like those it will see."""
    click.echo(oodgate.fit(**given))


@click.command(cls=Command, fields_of=[ReviewOptions])
@click.option("--for", "purpose", metavar="VALUE", help="What the answers are for: teaching, or calibration.")
def review(**given: Any) -> None:
    """Open a page that asks about the most useful images of your traffic."""
    from oodgate.reviewing.review import review

    for line in review(ReviewOptions(**given)):
        click.echo(line)


@click.command(cls=Command, fields_of=[TeachOptions])
def teach(**given: Any) -> None:
    """Make a bundle that has learnt from your answers."""
    click.echo(oodgate.teach(**given))


@click.command(cls=Command, fields_of=[CalibrateOptions])
def calibrate(**given: Any) -> None:
    """Set a new threshold for the same fit."""
    click.echo(oodgate.calibrate(**given))


@click.command(cls=Command, fields_of=[EvaluateOptions])
def evaluate(**given: Any) -> None:
    """Measure how well each of a bundle's detectors tells your images from others."""
    click.echo(oodgate.evaluate(**given))


@click.command(cls=Command, fields_of=[CompareOptions])
@click.argument("old")
@click.argument("new")
def compare(**given: Any) -> None:
    """Run two bundles on the same images. Exits with 1 if NEW is worse than OLD beyond chance."""
    from oodgate.comparison.report import as_text

    comparison = oodgate.compare(**given)
    click.echo(as_text(comparison))
    sys.exit(1 if comparison.worse_at else 0)


@click.command(cls=Command, fields_of=[GateOptions, PredictOptions])
@click.argument("paths", nargs=-1, required=True, type=click.Path(path_type=Path, readable=False))
@click.option("--csv", "as_csv", is_flag=True, help="Print a spreadsheet instead of JSON lines.")
def score(*, paths: list[Path], as_csv: bool, **given: Any) -> None:
    """Print a prediction for each image in PATHS, which are images, folders or lists."""
    from oodgate.scoring.files import predictions, print_csv, print_json_lines

    (print_csv if as_csv else print_json_lines)(predictions(paths, **given))


@click.command(cls=Command, fields_of=[GateOptions])
@click.option("--images", type=click.Path(exists=True, path_type=Path), help="Images like your traffic, to try.")
def check(images: Path | None = None, **given: Any) -> None:
    """Say whether this machine is fit to serve a bundle. Exits with 1 if it is not."""
    from oodgate.scoring.machine_check import findings

    for title, text in findings(GateOptions(**given), images):
        click.echo(f"{title:15}{text}")
    click.echo("This machine is fit to serve this bundle.")


@click.command(cls=Command)
@click.option("--bundle", default=DEFAULT_BUNDLE, show_default="the packaged one", help="The bundle's folder.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def inspect(*, bundle: str, as_json: bool) -> None:
    """Show what a bundle holds and promises."""
    opened = Bundle.open(bundle)
    click.echo(json.dumps(summarise(opened), indent=2) if as_json else oodgate.SavedBundle.of(opened))
