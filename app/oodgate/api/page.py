"""The page at `/`, served as one document that may load nothing from anywhere."""

import base64
import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path

from fastapi import FastAPI
from fastapi.responses import HTMLResponse

from oodgate.api.access import NEEDS_NO_KEY

STATIC = Path(__file__).parent / "static"


def add_routes(app: FastAPI) -> None:
    scripts = [STATIC / name for name in ("calls.js", "card.js", "page.js")]
    page = one_document(STATIC / "page.html", [STATIC / "theme.css", STATIC / "page.css"], scripts)

    @app.get("/", include_in_schema=False, openapi_extra=NEEDS_NO_KEY)
    async def index() -> HTMLResponse:
        return page()


def one_document(html: Path, styles: Sequence[Path], scripts: Sequence[Path]) -> Callable[[], HTMLResponse]:
    """Returns a maker of the page's response, with its styles and scripts inside it and no others allowed."""
    style, script = ("\n".join(path.read_text("utf-8") for path in paths) for paths in (styles, scripts))
    script = f'"use strict";\n{script}'
    page = html.read_text("utf-8").replace("<style></style>", f"<style>{style}</style>")
    page = page.replace("<script></script>", f"<script>{script}</script>")
    policy = (
        f"default-src 'none'; script-src {_allow(script)}; style-src {_allow(style)}; "
        "img-src 'self' data:; connect-src 'self'; frame-ancestors 'none'"
    )
    return lambda: HTMLResponse(page, headers={"Content-Security-Policy": policy})


def _allow(inline: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(inline.encode()).digest()).decode()}'"
