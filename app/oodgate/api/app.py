"""The HTTP application."""

from importlib.metadata import version
from typing import NoReturn

from fastapi import FastAPI, Request
from starlette.exceptions import HTTPException

from oodgate.api import kserve, operations, page, predictions
from oodgate.api.front import Front
from oodgate.api.middleware import Envelope
from oodgate.errors import Code, RefusalError


def create_app(front: Front) -> FastAPI:
    app = FastAPI(
        title="oodgate",
        summary="Image classification that knows when not to trust its classifier.",
        version=version("oodgate"),
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False},
        exception_handlers={HTTPException: _no_such_route},
    )
    app.add_middleware(Envelope, front=front)
    predictions.add_routes(app, front)
    operations.add_routes(app, front)
    kserve.add_routes(app, front)
    page.add_routes(app)
    return app


async def _no_such_route(request: Request, error: HTTPException) -> NoReturn:
    code = Code.METHOD_NOT_ALLOWED if error.status_code == 405 else Code.NOT_FOUND
    raise RefusalError(code, f"{error.detail}. The routes are listed at /docs.", error.headers)
