"""The HTTP application."""

from importlib.metadata import version
from typing import NoReturn

from fastapi import Depends, FastAPI, Request
from fastapi.routing import APIRoute
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from oodgate.api import docs, kserve, operations, page, predictions
from oodgate.api.access import Access
from oodgate.api.front import Front
from oodgate.api.middleware import RequestMiddleware
from oodgate.errors import Code, RefusalError
from oodgate.settings import comma_separated


def create_app(front: Front) -> ASGIApp:
    access = Access(front.settings.api_keys)

    async def no_such_route(request: Request, error: HTTPException) -> NoReturn:
        access.check_key(request)
        code = Code.METHOD_NOT_ALLOWED if error.status_code == 405 else Code.NOT_FOUND
        raise RefusalError(code, f"{error.detail}. The routes are listed at /docs.", error.headers)

    app = FastAPI(
        title="oodgate",
        summary="Image classification that knows when not to trust its classifier.",
        version=version("oodgate"),
        docs=None,
        telemetry={"tracing": False, "metrics": False, "logs": False},
        dependencies=[Depends(access.check_route)],
        exception_handlers={HTTPException: no_such_route},
    )
    app.add_middleware(RequestMiddleware, front=front)
    predictions.add_routes(app, front)
    busiest = [route for route in app.routes if isinstance(route, APIRoute)]
    operations.add_routes(app, front)
    kserve.add_routes(app, front)
    page.add_routes(app)
    docs.add_routes(app)
    access.describe(app)
    service = _with_short_cuts(app, busiest, front, access)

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


def _with_short_cuts(app: FastAPI, routes: list[APIRoute], front: Front, access: Access) -> ASGIApp:
    """Calls these POST routes directly. They take only the request, and FastAPI's layers are costly."""
    endpoints = {route.path: route.endpoint for route in routes}
    prefix = front.settings.root_path

    async def call_endpoint(scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        access.check_key(request)
        response = await endpoints[scope["path"].removeprefix(prefix)](request)
        await response(scope, receive, send)

    direct = RequestMiddleware(call_endpoint, front)

    async def dispatch(scope: Scope, receive: Receive, send: Send) -> None:
        # Some proxies strip their prefix themselves, and ASGI wants it in the scope.
        path, is_post = scope["path"], scope["method"] == "POST"
        if f"{path}/".startswith(f"{prefix}/") and not (is_post and path in endpoints):
            path = path.removeprefix(prefix)
        scope["root_path"], scope["path"] = prefix, prefix + path
        await (direct if is_post and path in endpoints else app)(scope, receive, send)

    return dispatch
