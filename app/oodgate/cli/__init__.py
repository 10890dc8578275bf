"""The `oodgate` command. Each sub-command imports what it needs, so that `serve` and `--help` never load torch."""

import logging
import signal
import sys
import warnings
from typing import Any

import click
from tqdm import tqdm

from oodgate import progress
from oodgate.cli.jobs import calibrate, check, compare, evaluate, fit, inspect, review, score, teach
from oodgate.cli.serve import serve
from oodgate.errors import OodgateError
from oodgate_detectors import DetectorError


class _AboveTheBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(record.getMessage(), sys.stderr)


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
    commands=[serve, fit, review, teach, calibrate, score, evaluate, compare, inspect, check],
    context_settings={"show_default": True, "help_option_names": ["-h", "--help"], "max_content_width": 120},
)
@click.version_option(package_name="oodgate")
@click.pass_context
def main(context: click.Context) -> None:
    """Image classification that knows when not to trust its classifier."""
    if context.invoked_subcommand != "serve":
        progress.logger.handlers = [_AboveTheBar()]
        progress.logger.setLevel(logging.INFO)
        warnings.filterwarnings("ignore", module=r"PIL\.")  # broken metadata is ignored
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that a draft is cleared away
