"""The interactive API description at `/docs`, with its assets served from here so that it needs no other host."""

from importlib.resources import files

from fastapi import FastAPI
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import FileResponse, HTMLResponse
from starlette.exceptions import HTTPException

from oodgate.api.access import NEEDS_NO_KEY

_SCRIPT, _STYLE = "swagger-ui-bundle.js", "swagger-ui.css"


def add_routes(app: FastAPI) -> None:
    @app.get("/docs", include_in_schema=False, openapi_extra=NEEDS_NO_KEY)
    async def docs() -> HTMLResponse:
        return get_swagger_ui_html(  # relative addresses hold under a proxy's prefix too
            title="oodgate's API",
            openapi_url="openapi.json",
            swagger_js_url=f"docs/{_SCRIPT}",
            swagger_css_url=f"docs/{_STYLE}",
            swagger_favicon_url="data:,",
            swagger_ui_parameters={"validatorUrl": None, "tryItOutEnabled": True},
        )

    @app.get("/docs/{name}", include_in_schema=False, openapi_extra=NEEDS_NO_KEY)
    async def asset(name: str) -> FileResponse:
        if name not in (_SCRIPT, _STYLE):
            raise HTTPException(404)
        return FileResponse(str(files("fastapi_swagger.resources") / name))
