"""Options and value types that several commands share."""

import math
import re
import signal
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from oodgate.settings import DEFAULT_BUNDLE, DEVICE_PATTERN, Settings


class _Share(click.FloatRange):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        if math.isnan(number):
            self.fail("nan is not between 0 and 1.", param, ctx)
        return number


class _ShareOrNone(_Share):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return 0 if value == "none" else super().convert(value, param, ctx)


FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
IMAGES = click.Path(exists=True, path_type=Path)  # a folder, or a file that lists them
FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
NEW_FILE = click.Path(dir_okay=False, writable=True, path_type=Path)
SHARE = _Share(1e-9, 1, max_open=True)
SHARE_OR_NONE = _ShareOrNone(1e-9, 1, max_open=True)  # `none` gives 0


class Numbers(click.ParamType[Any]):
    """One to three of them. A `Command` takes them as separate words, as timm's scripts do."""

    def __init__(self, kind: type[int | float]) -> None:
        self.kind, self.name = kind, "numbers"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return [self.kind(word) for word in value.strip("()[]").replace(",", " ").split()]
        except ValueError:
            self.fail(f"Write it as {param.metavar if param else 'numbers'}, with spaces between.", param, ctx)


class Command(click.Command):
    """Refuses an option that is given twice, where click would take the last in silence."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        flags = {flag for param in self.params if isinstance(param.type, Numbers) for flag in param.opts}
        words: list[str] = []
        for word in args:
            if len(words) > 1 and words[-2] in flags and not word.startswith("-"):
                words[-1] += f" {word}"
            else:
                words.append(word)
        _, _, given = self.make_parser(ctx).parse_args(list(words))
        for option, count in Counter(given).items():
            if count > 1 and not option.multiple:
                raise click.UsageError(f"{option.opts[0]} is given {count} times, and takes one value.", ctx)
        return super().parse_args(ctx, words)


def pairs(_context: click.Context, parameter: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    split = [value.partition("=") for value in values]
    if not all(name and value for name, _, value in split):
        raise click.BadParameter(f"Write each as {parameter.metavar}.")
    named = {name: value for name, _, value in split}
    if len(named) < len(values):
        raise click.BadParameter("A name is given twice.")
    return named


def _image_sets(context: click.Context, parameter: click.Parameter, values: tuple[str, ...]) -> dict[str, Any]:
    return {name: IMAGES(Path(source).expanduser()) for name, source in pairs(context, parameter, values).items()}


def _with_its_folder(_context: click.Context, _parameter: click.Parameter, file: Path | None) -> Path | None:
    if file:
        file.parent.mkdir(parents=True, exist_ok=True)
    return file


def _device(_context: click.Context, _parameter: click.Parameter, value: str) -> str:
    if not re.match(DEVICE_PATTERN, value):
        raise click.BadParameter("Use auto, cpu, cuda or cuda:N.")
    return value


def clean_up_on_sigterm() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)


bundle = click.option(
    "--bundle", type=FOLDER, default=DEFAULT_BUNDLE, show_default="the packaged one", help="The bundle's folder."
)
device = click.option("--device", default="auto", callback=_device, help="auto, cpu, cuda or cuda:N.")
bf16 = click.option(
    "--bf16/--no-bf16", default=True, envvar="OODGATE_BF16", help=Settings.model_fields["bf16"].description
)
out = click.option("--out", type=click.Path(path_type=Path), required=True, help="The folder for the new bundle.")
id_images = click.option(
    "--id",
    "id_images",
    type=IMAGES,
    required=True,
    help="In-distribution images that were not used to fit or calibrate.",
)
ood_sets = click.option(
    "--ood", multiple=True, metavar="NAME=DIR", callback=_image_sets, help="A set that should be rejected."
)
json_file = click.option(
    "--json", "json_file", type=NEW_FILE, callback=_with_its_folder, help="Write every figure here."
)
report = click.option(
    "--report", type=NEW_FILE, callback=_with_its_folder, help="Write a self-contained HTML report here."
)
trust_images = click.option("--trust-images", is_flag=True, help="Go on although some images seem not to belong.")
force = click.option("--force", is_flag=True, help="Replace a bundle that is already there.")


def duplicate_similarity(default: float | None) -> Callable[[Any], Any]:
    return click.option(
        "--duplicate-similarity",
        type=click.FloatRange(0.5, 1),
        default=default,
        show_default=True if default else "the fit's",
        help="How alike two images must be to count as one. 1 means copies only.",
    )
