"""Options and value types that several commands share."""

import math
import re
import signal
from pathlib import Path
from typing import Any

import click

from oodgate.settings import DEFAULT_BUNDLE, DEVICE_PATTERN


class _Share(click.FloatRange):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        if math.isnan(number):
            self.fail("nan is not between 0 and 1.", param, ctx)
        return number


FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
NEW_FILE = click.Path(dir_okay=False, writable=True, path_type=Path)
SHARE = _Share(1e-9, 1, max_open=True)


def pairs(_context: click.Context, parameter: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    split = [value.partition("=") for value in values]
    if not all(name and value for name, _, value in split):
        raise click.BadParameter(f"Write each as {parameter.metavar}.")
    named = {name: value for name, _, value in split}
    if len(named) < len(values):
        raise click.BadParameter("A name is given twice.")
    return named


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
out = click.option("--out", type=click.Path(path_type=Path), required=True, help="The folder for the new bundle.")
force = click.option("--force", is_flag=True, help="Replace a bundle that is already there.")
