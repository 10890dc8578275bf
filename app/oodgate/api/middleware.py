"""What happens around every route: request ids, error replies and the access log."""

import random
import re
import time

from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from oodgate.api.front import REQUEST_ID, SOURCE, Front
from oodgate.errors import Code, RefusalError
from oodgate.monitoring import metrics
from oodgate.monitoring.logs import log
from oodgate.monitoring.sources import source_in
from oodgate.predictions.replies import ErrorReply

MONITORING_PATHS = frozenset({"/healthz", "/readyz", "/metrics", "/v2/health/live", "/v2/health/ready"})
_PRINTABLE = re.compile(rb"[ -~]{1,200}")


class RequestMiddleware:
    def __init__(self, app: ASGIApp, front: Front) -> None:
        self._app, self._front = app, front

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = time.monotonic()
        path = scope["path"].removeprefix(scope["root_path"])
        headers = dict(scope["headers"])
        request_id = headers.get(b"x-request-id", b"")
        if not _PRINTABLE.fullmatch(request_id):
            request_id = b"%024x" % random.getrandbits(96)
        scope[REQUEST_ID] = request_id.decode()
        entry = {"request_id": scope[REQUEST_ID], "method": scope["method"], "path": path[:200]}
        scope[SOURCE] = ""
        if b"x-source" in headers:
            scope[SOURCE] = entry["source"] = source_in(headers[b"x-source"])
        waits_to_send = b"expect" in headers

        async def receive_body() -> Message:
            nonlocal waits_to_send
            waits_to_send = False
            return await receive()

        async def send_with_id(message: Message) -> None:
            if message["type"] == "http.response.start":
                entry["status"] = message["status"]
                message["headers"] = [*message["headers"], (b"x-request-id", request_id)]
                if waits_to_send:  # the caller's next request would be taken for the body that it never sent
                    message["headers"].append((b"connection", b"close"))
            await send(message)

        failure = None
        try:
            await self._app(scope, receive_body if waits_to_send else receive, send_with_id)
        except RefusalError as refusal:
            entry["error"], failure = refusal.code, self._error_response(refusal, path)
        if failure is not None:
            if entry["error"] is Code.OVERLOADED:
                await self._front.admission.pace_refusal()
            await failure(scope, receive, send_with_id)
        if self._front.settings.access_log and path not in MONITORING_PATHS:
            log("request", **entry, ms=round(1000 * (time.monotonic() - started), 1))

    def _error_response(self, refusal: RefusalError, path: str) -> Response:
        code, headers = refusal.code, dict(refusal.headers)
        if path not in MONITORING_PATHS:
            metrics.ERRORS.labels(code).inc()
        if code.status == 503:
            headers["Retry-After"] = str(self._front.admission.retry_after())
        elif code is Code.UNAUTHORIZED:
            headers["WWW-Authenticate"] = "Bearer"
        elif code is Code.UPLOAD_TIMEOUT:
            headers["Connection"] = "close"
        if path.startswith("/v2"):
            return JSONResponse({"error": f"{code}: {refusal.message}"}, code.status, headers)
        return Response(
            ErrorReply.of(code, refusal.message).model_dump_json(), code.status, headers, "application/json"
        )
