"""The HTTP application."""

from importlib.metadata import version
from typing import NoReturn

from fastapi import FastAPI, Request
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware

from oodgate.api import kserve, operations, page, predictions
from oodgate.api.front import Front
from oodgate.api.middleware import RequestMiddleware
from oodgate.errors import Code, RefusalError
from oodgate.settings import comma_separated


def create_app(front: Front) -> FastAPI:
    app = FastAPI(
        title="oodgate",
        summary="Image classification that knows when not to trust its classifier.",
        version=version("oodgate"),
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False},
        exception_handlers={HTTPException: _no_such_route},
    )
    app.add_middleware(RequestMiddleware, front=front)
    origins = [origin.lower().rstrip("/") for origin in comma_separated(front.settings.cors_origins)]
    if origins:  # outermost, since a preflight has no key, and a page must be able to read errors too
        app.add_middleware(
            CORSMiddleware,
            allow_origins=origins,
            allow_methods=["GET", "POST"],
            allow_headers=["*"],
            expose_headers=["X-Request-ID", "Retry-After", kserve.JSON_LENGTH],
        )
    predictions.add_routes(app, front)
    operations.add_routes(app, front)
    kserve.add_routes(app, front)
    page.add_routes(app)
    return app


async def _no_such_route(request: Request, error: HTTPException) -> NoReturn:
    code = Code.METHOD_NOT_ALLOWED if error.status_code == 405 else Code.NOT_FOUND
    raise RefusalError(code, f"{error.detail}. The routes are listed at /docs.", error.headers)
