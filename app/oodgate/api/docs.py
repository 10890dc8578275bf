"""The interactive API description at `/docs`, with its assets served from here so that it needs no other host."""

from importlib.resources import files

from fastapi import FastAPI
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import FileResponse, HTMLResponse
from starlette.exceptions import HTTPException

_SCRIPT, _STYLE = "swagger-ui-bundle.js", "swagger-ui.css"
PATHS = frozenset({"/docs", f"/docs/{_SCRIPT}", f"/docs/{_STYLE}", "/openapi.json"})


def add_routes(app: FastAPI) -> None:
    @app.get("/docs", include_in_schema=False)
    async def docs() -> HTMLResponse:
        return get_swagger_ui_html(  # relative addresses hold under a proxy's prefix too
            title="oodgate's API",
            openapi_url="openapi.json",
            swagger_js_url=f"docs/{_SCRIPT}",
            swagger_css_url=f"docs/{_STYLE}",
            swagger_favicon_url="data:,",
            swagger_ui_parameters={"validatorUrl": None, "tryItOutEnabled": True},
        )

    @app.get("/docs/{name}", include_in_schema=False)
    async def asset(name: str) -> FileResponse:
        if name not in (_SCRIPT, _STYLE):
            raise HTTPException(404)
        return FileResponse(str(files("fastapi_swagger.resources") / name))


def describe_api_keys(app: FastAPI, open_paths: frozenset[str]) -> None:
    """Gives the page its Authorize button, and generated clients their key. Call it once all routes are added."""
    description = app.openapi()
    description["components"]["securitySchemes"] = {"api_key": {"type": "http", "scheme": "bearer"}}
    for path, operations in description["paths"].items():
        for operation in operations.values():
            operation["security"] = [] if path in open_paths else [{"api_key": []}]
