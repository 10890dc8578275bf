"""`oodgate serve`, whose options are made from the settings."""

import difflib
import os
import re
from typing import Any

import click

from oodgate.cli.command import Command, option_for
from oodgate.options import checked
from oodgate.settings import Settings

_LIKE_API_KEYS = re.compile(r"OODGATE_(API_?)?KEYS?", re.IGNORECASE)


def _variable(name: str) -> str:
    return f"OODGATE_{name.upper()}"


def _refuse_misspelt_variables(unset: list[str]) -> None:
    """Others that begin with OODGATE_ are let be, since Kubernetes sets many."""
    for variable in os.environ.keys() - set(map(_variable, Settings.model_fields)):
        prefix, _, name = variable.lower().partition("_")
        name = "api_keys" if _LIKE_API_KEYS.fullmatch(variable) else name
        meant = difflib.get_close_matches(name, unset, 1, cutoff=0.82)
        if prefix == "oodgate" and meant:
            raise click.UsageError(f"{variable} is no setting, so it would be ignored. Set {_variable(meant[0])}.")


@click.command(cls=Command, params=[option_for(*item, _variable(item[0])) for item in Settings.model_fields.items()])
def serve(**given: Any) -> None:
    """Serve predictions over HTTP."""
    from oodgate.service.supervisor import serve

    # click takes an empty variable for an unset one. From an empty Secret, that would serve everyone, or another model.
    for name in "api_keys", "bundle":
        if _variable(name) in os.environ:
            given.setdefault(name, os.environ[_variable(name)])
    if re.match(r"(tcp|udp|sctp)://", given.get("port", "")):  # Kubernetes sets this for a Service named oodgate
        del given["port"]
    _refuse_misspelt_variables(unset=[name for name in Settings.model_fields if name not in given])
    serve(checked(Settings, **given))
