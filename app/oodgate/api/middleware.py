"""What happens around every route: request ids, API keys, shedding, error replies and the access log."""

import hashlib
import hmac
import random
import re
import time

from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from oodgate.api import docs
from oodgate.api.front import REQUEST_ID, Front
from oodgate.errors import Code, RefusalError
from oodgate.monitoring import metrics
from oodgate.monitoring.logs import log
from oodgate.predictions.replies import ErrorReply
from oodgate.settings import comma_separated

MONITORING_PATHS = frozenset({"/healthz", "/readyz", "/metrics", "/v2/health/live", "/v2/health/ready"})
OPEN_PATHS = MONITORING_PATHS | docs.PATHS | {"", "/"}  # the pages hold no data, and a browser sends no key for them
_PRINTABLE = re.compile(rb"[ -~]{1,200}")


class RequestMiddleware:
    def __init__(self, app: ASGIApp, front: Front) -> None:
        self._app, self._front = app, front
        self._key_hashes = [hashlib.sha256(key.encode()).digest() for key in comma_separated(front.settings.api_keys)]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = time.monotonic()
        path = self._route_path(scope)
        headers = dict(scope["headers"])
        request_id = headers.get(b"x-request-id", b"")
        if not _PRINTABLE.fullmatch(request_id):
            request_id = b"%024x" % random.getrandbits(96)
        scope[REQUEST_ID] = request_id.decode()
        entry = {"request_id": scope[REQUEST_ID], "method": scope["method"], "path": path[:200]}

        async def send_with_id(message: Message) -> None:
            if message["type"] == "http.response.start":
                entry["status"] = message["status"]
                message["headers"] = [*message["headers"], (b"x-request-id", request_id)]
            await send(message)

        failure = None
        try:
            if self._key_hashes and path not in OPEN_PATHS:
                self._check_key(headers.get(b"authorization", b""))
            if scope["method"] == "POST":  # shed before routing and reading, while refusing is cheap
                self._front.admission.check_early()
            await self._app(scope, receive, send_with_id)
        except RefusalError as refusal:
            entry["error"], failure = refusal.code, self._error_response(refusal, path)
        if failure is not None:
            if entry["error"] is Code.OVERLOADED:
                await self._front.admission.pace_refusal()
            await failure(scope, receive, send_with_id)
        if self._front.settings.access_log and path not in MONITORING_PATHS:
            log("request", **entry, ms=round(1000 * (time.monotonic() - started), 1))

    def _route_path(self, scope: Scope) -> str:
        """The path without the proxy's prefix. Some proxies strip that themselves, and ASGI wants it in the scope."""
        prefix, path = self._front.settings.root_path, scope["path"]
        if path == prefix or path.startswith(f"{prefix}/"):
            path = path.removeprefix(prefix)
        scope["root_path"], scope["path"] = prefix, prefix + path
        return str(path)

    def _check_key(self, authorization: bytes) -> None:
        scheme, _, key = authorization.partition(b" ")
        given = hashlib.sha256(key.strip()).digest()  # equal lengths, so that not even a key's length shows in the time
        matches = sum(hmac.compare_digest(given, known) for known in self._key_hashes)
        if scheme.lower() != b"bearer" or not matches:
            raise RefusalError(Code.UNAUTHORIZED, "Send a valid API key as 'Authorization: Bearer KEY'.")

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
