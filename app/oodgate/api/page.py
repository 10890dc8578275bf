"""The page at `/`, served as one document that may load nothing from anywhere."""

import base64
import hashlib
from pathlib import Path

from fastapi import FastAPI
from fastapi.responses import HTMLResponse

from oodgate.api.access import NEEDS_NO_KEY

_STATIC = Path(__file__).parent / "static"
_SCRIPTS = "calls.js", "card.js", "page.js"


def add_routes(app: FastAPI) -> None:
    page, style, *scripts = ((_STATIC / name).read_text("utf-8") for name in ("page.html", "page.css", *_SCRIPTS))
    script = "\n".join(['"use strict";', *scripts])
    page = page.replace("<style></style>", f"<style>{style}</style>")
    page = page.replace("<script></script>", f"<script>{script}</script>")
    policy = (
        f"default-src 'none'; script-src {_allow(script)}; style-src {_allow(style)}; "
        "img-src data:; connect-src 'self'; frame-ancestors 'none'"
    )

    @app.get("/", include_in_schema=False, openapi_extra=NEEDS_NO_KEY)
    async def index() -> HTMLResponse:
        return HTMLResponse(page, headers={"Content-Security-Policy": policy})


def _allow(inline: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(inline.encode()).digest()).decode()}'"
