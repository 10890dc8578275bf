"""OpenAPI descriptions of the bodies and parameters that routes read for themselves."""

from typing import Any

from oodgate.api.parameters import PREVIEW, TIMEOUT_HEADER, Parameters
from oodgate.predictions.replies import ErrorReply

_FILE = {"type": "string", "format": "binary"}
_BASE64 = {"type": "string", "description": "Base64, or a data URL."}
_SOURCE = {"name": "X-Source", "in": "header", "description": "Which camera sent it.", "schema": {"type": "string"}}

ERRORS: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": ErrorReply, "description": "The request or its image is at fault."},
    503: {"model": ErrorReply, "description": "Overloaded or not ready. See Retry-After."},
    504: {"model": ErrorReply, "description": "The deadline passed."},
}


def _operation(multipart: dict[str, Any], json: dict[str, Any], *, explain: bool = False) -> dict[str, Any]:
    """The arguments are the fields that hold the images. Options are described once, as query parameters."""
    schemas = {
        "multipart/form-data": {"type": "object", "properties": multipart, "required": list(multipart)},
        "application/json": {"type": "object", "properties": json, "required": list(json)},
        "application/octet-stream": _FILE,
    }
    return {
        "requestBody": {"required": True, "content": {kind: {"schema": schema} for kind, schema in schemas.items()}},
        "parameters": [
            {
                "name": name,
                "in": "header" if name == TIMEOUT_HEADER else "query",
                "description": schema["description"],
                "schema": schema.get("anyOf", [schema])[0],  # leaving a parameter out is the way to say null
            }
            for name, schema in Parameters.model_json_schema()["properties"].items()
            if explain or name != PREVIEW
        ]
        + [_SOURCE],
    }


ONE_IMAGE = _operation({"file": _FILE}, {"image": _BASE64})
EXPLAINED_IMAGE = _operation({"file": _FILE}, {"image": _BASE64}, explain=True)
MANY_IMAGES = _operation({"file": {"type": "array", "items": _FILE}}, {"images": {"type": "array", "items": _BASE64}})
