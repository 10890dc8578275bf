"""A command whose options are made from the fields of the library's own option classes."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, get_args, get_origin

import click
from pydantic.fields import FieldInfo

from oodgate.errors import OptionError
from oodgate.options import checked
from oodgate.settings import DEFAULT_BUNDLE


class Command(click.Command):
    """Passes on only what was given, and refuses an option given twice, where click would take the last in silence."""

    def __init__(self, *args: Any, fields_of: Sequence[Any] = (), **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._classes, declared = fields_of, {parameter.name for parameter in self.params}
        fields = [item for options in fields_of for item in options.__pydantic_fields__.items()]
        fields.sort(key=lambda item: not item[1].is_required())
        self.params += [option_for(name, field) for name, field in fields if name not in declared]

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # Several numbers may be separate words, as in timm's scripts.
        flags = {flag for param in self.params if " " in (param.metavar or "") for flag in param.opts}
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

    def invoke(self, ctx: click.Context) -> Any:
        ctx.params = given = {name: value for name, value in ctx.params.items() if value not in (None, (), {})}
        try:
            for options in self._classes:  # now, since the library takes seconds to import
                checked(options, **{name: given[name] for name in options.__pydantic_fields__.keys() & given})
            return super().invoke(ctx)
        except OptionError as error:
            hint = next((param.get_error_hint(ctx) for param in self.params if param.name == error.name), None)
            usage = (
                click.BadParameter(error.message, ctx, param_hint=hint) if hint else click.UsageError(str(error), ctx)
            )
            raise usage from error


def option_for(name: str, field: FieldInfo, variable: str | None = None) -> click.Option:
    flag, is_switch, kind = name.replace("_", "-"), field.annotation is bool, get_origin(field.annotation)
    bare: dict[str, Any] = {"flag_value": True, "type": click.UNPROCESSED} if bool in get_args(field.annotation) else {}
    default = "the packaged one" if field.default == DEFAULT_BUNDLE else field.default
    return click.Option(
        [f"--{flag}/--no-{flag}" if is_switch and (variable or default is not False) else f"--{flag}"],
        is_flag=is_switch,
        multiple=kind in (Mapping, Sequence),
        callback=_pairs if kind is Mapping else None,
        metavar=field.title or "VALUE",
        envvar=variable,
        show_envvar=True,
        show_default=isinstance(default, str | int | float) and bool(default) and str(default),
        help=field.description,
        **bare,
        **({"required": True} if field.is_required() else {"default": None}),
    )


def _pairs(_context: click.Context, parameter: click.Parameter, values: tuple[str, ...] | None) -> dict[str, str]:
    split = [value.partition("=") for value in values or ()]
    if not all(name and value for name, _, value in split):
        raise click.BadParameter(f"Write each as {parameter.metavar}.")
    named = {name: value for name, _, value in split}
    if len(named) < len(split):
        raise click.BadParameter("A name is given twice.")
    return named
