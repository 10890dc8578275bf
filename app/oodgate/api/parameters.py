"""What a caller can ask for in the query string and the headers."""

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from starlette.requests import Request

from oodgate.errors import Code, RefusalError
from oodgate.replies import DEFAULT_TOP

TIMEOUT_HEADER = "X-Timeout-Ms"


class Parameters(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    top: int = Field(default=DEFAULT_TOP, ge=1, le=1000, description="How many classes to list.")
    false_alarm_rate: float | None = Field(
        default=None, ge=1e-9, lt=1, description="Decide at this rate instead of the bundle's."
    )
    timeout_ms: float | None = Field(default=None, gt=0, alias="X-Timeout-Ms", description="Shortens the deadline.")


_DEFAULTS = Parameters()


def parameters_of(request: Request) -> Parameters:
    """Read by hand, because FastAPI's dependency solver would cost more than all the rest of a request."""
    given = dict(request.query_params) if request.scope["query_string"] else {}
    if timeout := request.headers.get(TIMEOUT_HEADER):
        given[TIMEOUT_HEADER] = timeout
    try:
        return Parameters.model_validate(given) if given else _DEFAULTS
    except ValidationError as error:
        problem = error.errors()[0]
        raise RefusalError(Code.INVALID_PARAMETER, f"{problem['loc'][0]}: {problem['msg']}.") from error
