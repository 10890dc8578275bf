"""What a caller can ask for, in the query string, the headers or the body. Nothing asked for is ever ignored."""

from pydantic import Field, ValidationError
from starlette.requests import Request

from oodgate.errors import Code, RefusalError
from oodgate.options import PredictOptions
from oodgate.settings import DEFAULT_TOP

TIMEOUT_HEADER = "X-Timeout-Ms"
OPTION_NAMES = "false_alarm_rate", "error_rate", "top"
PREVIEW = "preview"  # only in the query of /explain

Options = list[tuple[str, object]]  # names and values, as the caller wrote them

_LONGEST_NAME = 40


class Parameters(PredictOptions):
    top: int = Field(default=DEFAULT_TOP, ge=1, le=1000, description="How many classes to list.")
    timeout_ms: float | None = Field(default=None, gt=0, alias="X-Timeout-Ms", description="Shortens the deadline.")
    preview: bool = Field(default=False, description="Add a picture of what the model saw.")


_DEFAULTS = Parameters()


def parameters_of(request: Request, *, explain: bool) -> Parameters:
    """From the query and the headers. FastAPI's dependency solver would cost more than all the rest of a request."""
    timeout = request.headers.get(TIMEOUT_HEADER)
    parameters = _validated({TIMEOUT_HEADER: timeout}) if timeout else _DEFAULTS
    if not request.scope["query_string"]:
        return parameters
    query: Options = list(request.query_params.multi_items())
    if explain and PREVIEW in request.query_params:
        preview = _validated({PREVIEW: request.query_params[PREVIEW]}).preview
        parameters = parameters.model_copy(update={PREVIEW: preview})
        query = [(name, value) for name, value in query if name != PREVIEW]
    return with_options(parameters, query)


def with_options(parameters: Parameters, options: Options) -> Parameters:
    for name, value in options:
        if name not in OPTION_NAMES:
            raise _no_such_option(name)
        if value not in (None, ""):
            given = getattr(_validated({name: value}), name)
            if name in parameters.model_fields_set and getattr(parameters, name) != given:
                raise RefusalError(Code.INVALID_PARAMETER, f"{name} is given twice, with different values.")
            parameters = parameters.model_copy(update={name: given})
    return parameters


def _validated(given: dict[str, object]) -> Parameters:
    try:
        return Parameters.model_validate(given)
    except ValidationError as error:
        problem = error.errors()[0]
        raise RefusalError(Code.INVALID_PARAMETER, f"{problem['loc'][0]}: {problem['msg']}.") from error


def _no_such_option(name: str) -> RefusalError:
    message = f"There is no option {name[:_LONGEST_NAME]!r}. The options are {', '.join(OPTION_NAMES)}."
    return RefusalError(Code.INVALID_PARAMETER, message)
