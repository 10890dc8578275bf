"""Who may call what. That follows from the route that was matched, and never from how its path was spelt."""

import hashlib
import hmac
from typing import Any

from fastapi import FastAPI, Request

from oodgate.errors import Code, RefusalError
from oodgate.settings import comma_separated

NEEDS_NO_KEY: dict[str, Any] = {"security": []}  # a route's `openapi_extra`, if anyone may call it


class Access:
    def __init__(self, api_keys: str | None) -> None:
        self._key_hashes = [hashlib.sha256(key.encode()).digest() for key in comma_separated(api_keys)]

    async def check_route(self, request: Request) -> None:
        route = request.scope["route"]
        if route.path != request.app.openapi_url and route.openapi_extra != NEEDS_NO_KEY:
            self.check_key(request)

    def check_key(self, request: Request) -> None:
        if not self._key_hashes:
            return
        scheme, _, key = request.headers.get("authorization", "").encode("latin-1").partition(b" ")
        given = hashlib.sha256(key.strip()).digest()  # equal lengths, so that not even a key's length shows in the time
        matches = sum(hmac.compare_digest(given, known) for known in self._key_hashes)
        if scheme.lower() != b"bearer" or not matches:
            raise RefusalError(Code.UNAUTHORIZED, "Send a valid API key as 'Authorization: Bearer KEY'.")

    def describe(self, app: FastAPI) -> None:
        """Gives /docs its Authorize button, and generated clients their key. Call it once all routes are added."""
        if self._key_hashes:
            description = app.openapi()
            description["components"]["securitySchemes"] = {"api_key": {"type": "http", "scheme": "bearer"}}
            for operations in description["paths"].values():
                for operation in operations.values():
                    operation.setdefault("security", [{"api_key": []}])
