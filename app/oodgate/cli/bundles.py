"""The commands that make and describe bundles."""

import json
from pathlib import Path
from typing import Any

import click
import msgspec

from oodgate.bundle.reader import Bundle
from oodgate.bundle.summary import summarise
from oodgate.cli import options
from oodgate.cli.options import FILE, FOLDER, SHARE
from oodgate.errors import BundleError
from oodgate.settings import DEFAULT_DETECTOR, DUPLICATE_SIMILARITY
from oodgate_detectors.options import Options

_OPTION_NAMES = ", ".join(Options.__struct_fields__)


@click.command()
@click.option(
    "--model", required=True, help="A timm name, hf-hub:REPO, a model folder, or a checkpoint's architecture."
)
@click.option("--checkpoint", type=FILE, help="Weights for the architecture.")
@click.option("--labels", type=FILE, help="Class names in order: one a line, or a .json list.")
@click.option(
    "--input-size", type=click.IntRange(16, 4096), help="The side of the model's input, if not its usual one."
)
@click.option("--bit-depth", type=click.IntRange(8, 16), help="Of the data in 16-bit files that do not declare theirs.")
@click.option("--images", type=FOLDER, required=True, help="In-distribution images, flat or in a folder a class.")
@click.option("--calibration", type=FOLDER, help="In-distribution images that the classifier was not trained on.")
@click.option(
    "--holdout", type=SHARE, help="Calibrate on this share of --images: your word that it was not trained on them."
)
@click.option("--outliers", type=FOLDER, help="Images that should be rejected, to guide `auto` and `pca-fusion`.")
@click.option("--detector", default=DEFAULT_DETECTOR, help="The detector that serves.")
@click.option("--only", multiple=True, metavar="NAME", help="Fit just these beside it, for a smaller bundle.")
@click.option("--option", multiple=True, metavar="NAME=VALUE", callback=options.pairs, help=f"One of: {_OPTION_NAMES}.")
@click.option("--false-alarm-rate", type=SHARE, default=0.05, help="The most in-distribution traffic to reject.")
@click.option(
    "--duplicate-similarity",
    type=click.FloatRange(0.5, 1),
    default=DUPLICATE_SIMILARITY,
    help="How alike two images must be to count as one. 1 means copies only.",
)
@click.option("--precision", type=click.Choice(["fp32", "int8"]), default="fp32", help="int8 is faster, for CPUs only.")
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
    fit(FitRequest(options=chosen, **given))
    _describe(given["out"])


@click.command()
@options.bundle
@click.option("--images", type=FOLDER, help="New calibration images. Without them the stored scores are used.")
@click.option("--detector", help="Switch to another of the bundle's detectors.")
@click.option("--false-alarm-rate", type=SHARE, help="A new promise.")
@options.device
@options.out
@options.force
def calibrate(bundle: Path, **given: Any) -> None:
    """Set a new threshold for the same fit."""
    from oodgate.offline.calibrate import calibrate

    options.clean_up_on_sigterm()
    calibrate(bundle, **given)
    _describe(given["out"])


@click.command()
@options.bundle
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def inspect(*, bundle: Path, as_json: bool) -> None:
    """Show what a bundle holds and promises."""
    if as_json:
        click.echo(json.dumps(summarise(Bundle.open(bundle)), indent=2))
    else:
        _describe(bundle)


def _describe(path: Path) -> None:
    bundle = Bundle.open(path)
    facts = summarise(bundle)
    size, heat = facts["preprocessing"], facts["heat_map"]
    depth = f", {size['bit_depth']}-bit data in 16-bit files" if size["bit_depth"] else ""
    lines = {
        "Bundle": "{bundle} (format {format_version})",
        "Model": "{model}, {classes} classes, {precision}",
        "Weights": "sha256 {weights_sha256}, " + ("in the bundle" if facts["weights_in_bundle"] else "from the hub"),
        "Input": "{width}x{height}, {interpolation}, {crop_mode} crop of {crop_pct}".format(**size) + depth,
        "Images": "{fit} fit, {calibration} calibration, {outliers} outliers".format(**facts["samples"]),
        "Calibrated": f"with {bundle.manifest.calibrated_with or 'an earlier release'}",
        "Accuracy": _accuracy(bundle),
        "Detector": "{detector}",
        "Threshold": "{threshold:.6g} (k = {k} of n = {n})",
        "Promise": f"at most {100 * facts['false_alarm_rate']:g}% false alarms, " + "with {confidence:.0%} confidence",
        "Probes caught": ", ".join(f"{kind} {p['caught']}/{p['of']}" for kind, p in facts["probes"].items()),
        "Heat map": ("served" if heat["served"] else "left out")
        + ": it found {hits} of {trials} pasted patches, where chance is {chance:.0%}".format(**heat),
        "Holds": ", ".join(facts["detectors"]).replace("pca-fusion", "pca-fusion (as {pca_fusion_is})"),
    }
    for title, template in lines.items():
        click.echo(f"{title:15}{template.format(**facts)}")


def _accuracy(bundle: Bundle) -> str:
    try:
        images = bundle.calibration_images()
    except BundleError as error:
        return f"not known. {error}"
    labelled = images.label >= 0
    if not labelled.any():
        return "not known, since the calibration images have no labels"
    return f"{(images.predicted == images.label)[labelled].mean():.1%} on {labelled.sum()} labelled calibration images"
