"""`oodgate serve`, whose options are made from the settings."""

import difflib
import os
import re
from typing import Any

import click
from pydantic import ValidationError
from pydantic.fields import FieldInfo

from oodgate.cli.options import Command
from oodgate.settings import DEFAULT_BUNDLE, Settings

_LIKE_API_KEYS = re.compile(r"OODGATE_(API_?)?KEYS?", re.IGNORECASE)


def _flag(name: str) -> str:
    return name.replace("_", "-")


def _variable(name: str) -> str:
    return f"OODGATE_{name.upper()}"


def _option(name: str, field: FieldInfo) -> click.Option:
    flag = _flag(name)
    default = "the packaged one" if field.default == DEFAULT_BUNDLE else field.default
    return click.Option(
        [f"--{flag}/--no-{flag}" if field.annotation is bool else f"--{flag}"],
        default=None,
        metavar="VALUE",
        envvar=_variable(name),
        show_envvar=True,
        show_default=default not in (None, "") and str(default),
        help=field.description,
    )


def _refuse_misspelt_variables(unset: list[str]) -> None:
    """Others that begin with OODGATE_ are let be, since Kubernetes sets many."""
    for variable in os.environ.keys() - set(map(_variable, Settings.model_fields)):
        prefix, _, name = variable.lower().partition("_")
        name = "api_keys" if _LIKE_API_KEYS.fullmatch(variable) else name
        meant = difflib.get_close_matches(name, unset, 1, cutoff=0.82)
        if prefix == "oodgate" and meant:
            raise click.UsageError(f"{variable} is no setting, so it would be ignored. Set {_variable(meant[0])}.")


@click.command(cls=Command, params=[_option(name, field) for name, field in Settings.model_fields.items()])
def serve(**given: Any) -> None:
    """Serve predictions over HTTP."""
    from oodgate.service.supervisor import serve

    # click takes an empty variable for an unset one. From an empty Secret, that would serve everyone, or another model.
    for name in "api_keys", "bundle":
        if given[name] is None:
            given[name] = os.environ.get(_variable(name))
    if re.match(r"(tcp|udp|sctp)://", given["port"] or ""):  # Kubernetes sets this for a Service named oodgate
        given["port"] = None
    _refuse_misspelt_variables(unset=[name for name, value in given.items() if value is None])
    try:
        settings = Settings(**{name: value for name, value in given.items() if value is not None})
    except ValidationError as error:
        problem = error.errors()[0]
        name = str(problem["loc"][0])
        message = problem["msg"].removeprefix("Value error, ")
        raise click.BadParameter(f"{message}.", param_hint=f"--{_flag(name)} or {_variable(name)}") from error
    serve(settings)
