"""The HTTP application."""

from importlib.metadata import version
from typing import NoReturn

from fastapi import FastAPI, Request
from fastapi.routing import APIRoute
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from oodgate.api import docs, kserve, operations, page, predictions
from oodgate.api.front import Front
from oodgate.api.middleware import OPEN_PATHS, RequestMiddleware
from oodgate.errors import Code, RefusalError
from oodgate.settings import comma_separated


def create_app(front: Front) -> ASGIApp:
    app = FastAPI(
        title="oodgate",
        summary="Image classification that knows when not to trust its classifier.",
        version=version("oodgate"),
        docs_url=None,
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False},
        exception_handlers={HTTPException: _no_such_route},
    )
    app.add_middleware(RequestMiddleware, front=front)
    predictions.add_routes(app, front)
    busiest = [route for route in app.routes if isinstance(route, APIRoute)]
    operations.add_routes(app, front)
    kserve.add_routes(app, front)
    page.add_routes(app)
    docs.add_routes(app)
    if front.settings.api_keys:
        docs.describe_api_keys(app, OPEN_PATHS)
    service = _with_short_cuts(app, busiest, front)

    origins = [origin.lower().rstrip("/") for origin in comma_separated(front.settings.cors_origins)]
    if not origins:
        return service
    return CORSMiddleware(  # outermost, since a preflight has no key, and a page must be able to read errors too
        service,
        allow_origins=origins,
        allow_methods=["GET", "POST"],
        allow_headers=["*"],
        expose_headers=["X-Request-ID", "Retry-After", kserve.JSON_LENGTH],
    )


def _with_short_cuts(app: FastAPI, routes: list[APIRoute], front: Front) -> ASGIApp:
    """Calls these POST routes directly. They take only the request, and FastAPI's layers are costly."""
    prefixes = "", front.settings.root_path
    endpoints = {prefix + route.path: route.endpoint for route in routes for prefix in prefixes}

    async def call_endpoint(scope: Scope, receive: Receive, send: Send) -> None:
        response = await endpoints[scope["path"]](Request(scope, receive))
        await response(scope, receive, send)

    direct = RequestMiddleware(call_endpoint, front)

    async def dispatch(scope: Scope, receive: Receive, send: Send) -> None:
        await (direct if scope.get("method") == "POST" and scope["path"] in endpoints else app)(scope, receive, send)

    return dispatch


async def _no_such_route(request: Request, error: HTTPException) -> NoReturn:
    code = Code.METHOD_NOT_ALLOWED if error.status_code == 405 else Code.NOT_FOUND
    raise RefusalError(code, f"{error.detail}. The routes are listed at /docs.", error.headers)
