"""The `oodgate` command. Each sub-command imports what it needs, so that `serve` and `--help` never load torch."""

from typing import Any

import click

from oodgate.cli.bundles import calibrate, fit, inspect
from oodgate.cli.check import check
from oodgate.cli.compare import compare
from oodgate.cli.predictions import evaluate, score
from oodgate.cli.serve import serve
from oodgate.errors import OodgateError
from oodgate_detectors import DetectorError


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly, as a command piped into `head` should
        except (OodgateError, DetectorError, OSError) as error:
            raise click.ClickException(str(error)) from error


@click.group(
    cls=_Commands,
    commands=[serve, fit, calibrate, score, evaluate, compare, inspect, check],
    context_settings={"show_default": True, "help_option_names": ["-h", "--help"], "max_content_width": 120},
)
@click.version_option(package_name="oodgate")
def main() -> None:
    """Image classification that knows when not to trust its classifier."""
