"""The commands that make and describe bundles."""

import json
from pathlib import Path
from typing import Any, get_args

import click
import msgspec

from oodgate.bundle.description import describe
from oodgate.bundle.reader import Bundle
from oodgate.bundle.summary import summarise
from oodgate.cli import options
from oodgate.cli.options import FILE, IMAGES, SHARE, SHARE_OR_NONE, Numbers
from oodgate.imaging.preprocessing import CropMode, Interpolation
from oodgate.settings import DEFAULT_DETECTOR, DUPLICATE_SIMILARITY, HEAD_ACTIVATIONS
from oodgate_detectors.options import Options

_OPTION_NAMES = ", ".join(Options.__struct_fields__)
_INPUT_OPTIONS = "input_size", "mean", "std", "crop_pct", "crop_mode", "interpolation", "bit_depth"


@click.command(cls=options.Command)
@click.option(
    "--model", required=True, help="A timm name, hf-hub:REPO, a model folder, or a checkpoint's architecture."
)
@click.option("--checkpoint", type=FILE, help="Weights for the architecture, as your training saved them.")
@click.option(
    "--weights", metavar="NAME", help="Which of a checkpoint's sets of weights.  [default: the most accurate]"
)
@click.option(
    "--head-activation",
    type=click.Choice(HEAD_ACTIVATIONS),
    default="relu",
    help="Between the layers of your own head. A checkpoint does not record it.",
)
@click.option("--labels", type=FILE, help="Class names: lines, numbered lines, CSV or JSON.")
@click.option("--input-size", type=Numbers(int), metavar="[[C] H] W", help="The size that the model was trained at.")
@click.option("--mean", type=Numbers(float), metavar="R [G B]", help="Subtracted from pixels that go from 0 to 1.")
@click.option("--std", type=Numbers(float), metavar="R [G B]", help="What they are then divided by.")
@click.option("--crop-pct", type=float, help="The share of the resized image's side that the crop keeps.")
@click.option("--crop-mode", type=click.Choice(get_args(CropMode)), help="squash resizes each side by itself.")
@click.option("--interpolation", type=click.Choice(get_args(Interpolation)), help="Of the resize.")
@click.option("--bit-depth", type=click.IntRange(8, 16), help="Of the data in 16-bit files that do not declare theirs.")
@click.option("--images", type=IMAGES, required=True, help="In-distribution images: a folder, or a list or CSV.")
@click.option("--calibration", type=IMAGES, help="In-distribution images that the classifier was not trained on.")
@click.option(
    "--holdout", type=SHARE, help="Calibrate on this share of --images: your word that it was not trained on them."
)
@click.option("--outliers", type=IMAGES, help="Images that should be rejected, for the detectors to learn from.")
@click.option("--reference", metavar="NAME", help="A general timm encoder, for a second opinion on unknown classes.")
@click.option("--detector", default=DEFAULT_DETECTOR, help="The detector that serves.")
@click.option("--only", multiple=True, metavar="NAME", help="Fit just these beside it, for a smaller bundle.")
@click.option("--option", multiple=True, metavar="NAME=VALUE", callback=options.pairs, help=f"One of: {_OPTION_NAMES}.")
@click.option("--false-alarm-rate", type=SHARE, default=0.05, help="The most in-distribution traffic to reject.")
@click.option(
    "--error-rate", type=SHARE_OR_NONE, help="Also promise that at most this share of confident answers is wrong."
)
@options.duplicate_similarity(DUPLICATE_SIMILARITY)
@options.trust_images
@click.option("--precision", type=click.Choice(["fp32", "int8"]), default="fp32", help="int8 is faster, for CPUs only.")
@click.option(
    "--bundle-weights/--no-bundle-weights",
    default=True,
    help="Carry published weights too, so that the bundle starts with no network.",
)
@options.device
@options.out
@options.force
def fit(option: dict[str, str], **given: Any) -> None:
    """Make a bundle from a classifier and images like those it will see."""
    if (given["calibration"] is None) == (given["holdout"] is None):
        raise click.UsageError(
            "Give either --calibration DIR or --holdout FRACTION. "
            "The threshold needs images that the classifier was not trained on."
        )
    try:
        chosen = msgspec.convert(option, Options, strict=False)
    except msgspec.ValidationError as error:
        raise click.BadParameter(f"{error}. The options are: {_OPTION_NAMES}.", param_hint="--option") from error
    from oodgate.offline.fit import FitRequest, fit

    options.clean_up_on_sigterm()
    inputs = {name: given.pop(name) for name in _INPUT_OPTIONS}
    fit(FitRequest(options=chosen, inputs=inputs, **given))
    _describe(given["out"])


@click.command(cls=options.Command)
@options.bundle
@click.option("--images", type=IMAGES, help="New calibration images. Without them the stored scores are used.")
@click.option("--detector", help="Switch to another of the bundle's detectors.")
@click.option("--false-alarm-rate", type=SHARE, help="A new promise.")
@click.option("--error-rate", type=SHARE_OR_NONE, help="A new promise on errors, or none.")
@options.duplicate_similarity(None)
@options.trust_images
@click.option("--bundle-weights", is_flag=True, help="Add any weights that the bundle would fetch from the hub.")
@options.device
@options.out
@options.force
def calibrate(**given: Any) -> None:
    """Set a new threshold for the same fit."""
    from oodgate.offline.calibrate import CalibrateRequest, calibrate

    options.clean_up_on_sigterm()
    calibrate(CalibrateRequest(**given))
    _describe(given["out"])


@click.command(cls=options.Command)
@options.bundle
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def inspect(*, bundle: Path, as_json: bool) -> None:
    """Show what a bundle holds and promises."""
    if as_json:
        click.echo(json.dumps(summarise(Bundle.open(bundle)), indent=2))
    else:
        _describe(bundle)


def _describe(path: Path) -> None:
    for title, text in describe(Bundle.open(path)).items():
        click.echo(f"{title:15}{text}")
