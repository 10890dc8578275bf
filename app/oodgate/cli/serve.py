"""`oodgate serve`, whose options are made from the settings."""

from typing import Any

import click
from pydantic import ValidationError
from pydantic.fields import FieldInfo

from oodgate.settings import DEFAULT_BUNDLE, Settings


def _flag(name: str) -> str:
    return name.replace("_", "-")


def _option(name: str, field: FieldInfo) -> click.Option:
    flag = _flag(name)
    default = "the packaged one" if field.default == DEFAULT_BUNDLE else field.default
    return click.Option(
        [f"--{flag}/--no-{flag}" if field.annotation is bool else f"--{flag}"],
        default=None,
        metavar="VALUE",
        envvar=f"OODGATE_{name.upper()}",
        show_envvar=True,
        show_default=default is not None and str(default),
        help=field.description,
    )


@click.command(params=[_option(name, field) for name, field in Settings.model_fields.items()])
def serve(**given: Any) -> None:
    """Serve verdicts over HTTP."""
    from oodgate.service.supervisor import serve

    try:
        settings = Settings(**{name: value for name, value in given.items() if value is not None})
    except ValidationError as error:
        problem = error.errors()[0]
        raise click.BadParameter(problem["msg"], param_hint=f"--{_flag(str(problem['loc'][0]))}") from error
    serve(settings)
