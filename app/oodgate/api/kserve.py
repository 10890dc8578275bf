"""The Open Inference Protocol (KServe v2) over REST, with its binary tensor extension."""

import re
import struct
from importlib.metadata import version
from typing import Any

import msgspec
from fastapi import APIRouter, Depends, FastAPI, Request, Response
from msgspec import Struct

from oodgate.api.access import NEEDS_NO_KEY
from oodgate.api.forms import Body, Upload, check_count, from_json
from oodgate.api.front import Front
from oodgate.errors import Code, RefusalError
from oodgate.predictions.replies import ERROR_FIELDS, ErrorReply, Prediction

MODEL_VERSION, INPUT = "1", "image"
_EXTENSIONS = ["binary_tensor_data", "model_configuration"]
JSON_LENGTH = "Inference-Header-Content-Length"
_DATATYPES: dict[object, str] = {int: "INT64", float: "FP64", float | None: "FP64", bool | None: "BOOL"}
_DATATYPE_FIELD = re.compile(rb'"datatype"\s{0,64}:\s{0,64}"(\w{1,16})"')
_STRUCT_CODES = {"INT64": "q", "FP64": "d", "BOOL": "?"}
OUTPUTS = {
    name: _DATATYPES.get(field.annotation, "BYTES") for name, field in Prediction.model_fields.items() if name != "top"
}


# The protocol and its usual clients send these. None could change a verdict, and any other must be an option.
_PROTOCOLS_OWN = "binary_data_size", "binary_data", "binary_data_output", "content_type", "priority", "timeout"

_Parameters = dict[str, Any] | None


# Many clients write null for whatever they leave out.
class _Input(Struct):
    name: str
    datatype: str
    shape: list[int]
    data: list[str | list[str]] | None = None
    parameters: _Parameters = None


class _Output(Struct):
    name: str
    parameters: _Parameters = None


class _Inference(Struct):
    inputs: list[_Input]
    outputs: list[_Output] | None = None
    id: str | None = None
    parameters: _Parameters = None


def add_routes(app: FastAPI, front: Front) -> None:
    model_name = front.settings.model_name

    async def check_model(request: Request) -> None:
        given = request.path_params
        if (given["name"], given.get("version", MODEL_VERSION)) != (model_name, MODEL_VERSION):
            message = f"The only model is '{model_name}', version {MODEL_VERSION}. --model-name sets that name."
            raise RefusalError(Code.NOT_FOUND, message)

    def usual_outputs(*, with_errors: bool) -> list[str]:
        connection = front.engine.current
        with_kinds = bool(connection and connection.judge.manifest.kinds)
        left_out = [*(() if with_errors else ERROR_FIELDS), *(() if with_kinds else ["resembles"])]
        return [name for name in OUTPUTS if name not in left_out]

    def tensors() -> dict[str, dict[str, str]]:
        """The datatypes of the inputs and of the outputs, by name."""
        connection = front.engine.current
        names = usual_outputs(with_errors=bool(connection and connection.judge.terms.errors))
        return {"input": {INPUT: "BYTES"}, "output": {name: OUTPUTS[name] for name in names}}

    server, model = APIRouter(prefix="/v2"), APIRouter(dependencies=[Depends(check_model)])

    @server.get("")
    async def server_metadata() -> dict[str, Any]:
        return {"name": "oodgate", "version": version("oodgate"), "extensions": _EXTENSIONS}

    @server.get("/health/live", openapi_extra=NEEDS_NO_KEY)
    async def live() -> dict[str, bool]:
        return {"live": True}

    @server.get("/health/ready", openapi_extra=NEEDS_NO_KEY)
    @model.get("/ready")
    async def ready() -> dict[str, Any]:
        front.check_ready()
        return {"name": model_name, "ready": True}

    @model.get("")
    async def model_metadata() -> dict[str, Any]:
        return {"name": model_name, "versions": [MODEL_VERSION], "platform": "oodgate"} | {
            f"{side}s": [{"name": name, "datatype": datatype, "shape": [-1]} for name, datatype in own.items()]
            for side, own in tensors().items()
        }

    @model.get("/config")
    async def model_configuration() -> dict[str, Any]:
        """In Triton's form. A request's images are one dimension of its tensor, so there is no batch dimension."""
        return {"name": model_name, "platform": "oodgate", "backend": "oodgate", "max_batch_size": 0} | {
            side: [
                {"name": name, "data_type": f"TYPE_{datatype.replace('BYTES', 'STRING')}", "dims": [-1]}
                for name, datatype in own.items()
            ]
            for side, own in tensors().items()
        }

    @model.post("/infer")
    async def infer(request: Request) -> Response:
        inference = _Inference([])

        def unpack(chunks: list[bytes], _content_type: str, max_images: int) -> Body:
            nonlocal inference
            inference, unpacked = _parse(b"".join(chunks), request.headers.get(JSON_LENGTH), max_images)
            return unpacked

        predictions = []
        for index, reply in enumerate(await front.answer(request, unpack)):
            if isinstance(reply, ErrorReply):  # a tensor has no place for one element's error
                raise RefusalError(reply.error.code, f"Image {index}: {reply.error.message}")
            predictions.append(reply)
        names = usual_outputs(with_errors=predictions[0].error_rate is not None)
        return _respond(model_name, inference, predictions, names)

    for prefix in "/models/{name}", "/models/{name}/versions/{version}":
        server.include_router(model, prefix=prefix)
    app.include_router(server, include_in_schema=False)  # the protocol has a specification of its own


def _parse(body: bytes, json_length: str | None, max_images: int) -> tuple[_Inference, Body]:
    if json_length is not None and not (json_length.isdecimal() and len(json_length) < 12):
        raise _bad(f"{JSON_LENGTH} must be a number of bytes.")
    split = len(body) if json_length is None else int(json_length)
    try:
        inference, options = from_json(body[:split], _Inference, max_images)
        if [(tensor.name, tensor.datatype) for tensor in inference.inputs] != [(INPUT, "BYTES")]:
            raise _bad(f"Send one input, named '{INPUT}', of datatype BYTES.")
    except RefusalError:
        _refuse_pixels(body, split)  # which would be the real cause, though thousands of numbers fail in other ways
        raise
    unknown = [output.name for output in inference.outputs or () if output.name not in OUTPUTS]
    if unknown:
        raise _bad(f"There is no output {unknown[0][:80]!r}. Choose from: {', '.join(OUTPUTS)}.")

    (tensor,) = inference.inputs
    images: list[Upload]
    binary_size = (tensor.parameters or {}).get("binary_data_size")
    if binary_size is None:
        images = [text for row in tensor.data or () for text in ([row] if isinstance(row, str) else row)]
    elif binary_size == len(body) - split:
        images = _split_elements(body, split, max_images + 1)
    else:
        raise _bad("binary_data_size is not the number of bytes that follow the JSON.")
    check_count(images, max_images)
    if tensor.shape not in ([len(images)], [len(images), 1], [1, len(images)]):
        raise _bad(f"The shape does not describe the {len(images)} images that were sent.")
    for parameters in inference.parameters, tensor.parameters, *(out.parameters for out in inference.outputs or ()):
        options += [(name, value) for name, value in (parameters or {}).items() if name not in _PROTOCOLS_OWN]
    return inference, Body(images, options)


def _refuse_pixels(body: bytes, json_length: int) -> None:
    first = _DATATYPE_FIELD.search(body, body.find(b'"inputs"', 0, json_length), json_length)
    if first and first[1] != b"BYTES":
        raise _bad(
            f"The input's datatype is {first[1].decode()}. oodgate decodes and resizes by itself, so send the image "
            f"file as it is, in one BYTES input named '{INPUT}'."
        )


def _split_elements(body: bytes, position: int, most: int) -> list[Upload]:
    """Each element of a BYTES tensor follows its length, in four little-endian bytes."""
    elements: list[Upload] = []
    while position < len(body) and len(elements) < most:
        start = position + 4
        position = start + int.from_bytes(body[position:start], "little")
        if position > len(body):
            raise _bad("An element of the binary tensor is cut short.")
        elements.append(body[start:position])
    return elements


def _respond(model_name: str, inference: _Inference, predictions: list[Prediction], names: list[str]) -> Response:
    outputs, blobs = [], []
    for wanted in inference.outputs or map(_Output, names):
        if wanted.name in ERROR_FIELDS and wanted.name not in names:
            raise _bad(f"There is no output {wanted.name!r} unless the bundle or the parameters give an error_rate.")
        values, datatype = [getattr(prediction, wanted.name) for prediction in predictions], OUTPUTS[wanted.name]
        values = ["" if value is None else value for value in values]  # a tensor has no null
        output: dict[str, Any] = {"name": wanted.name, "datatype": datatype, "shape": [len(values)]}
        binary = (wanted.parameters or {}).get("binary_data")
        if (inference.parameters or {}).get("binary_data_output") if binary is None else binary:
            blobs.append(_pack(values, datatype))
            outputs.append(output | {"parameters": {"binary_data_size": len(blobs[-1])}})
        else:
            outputs.append(output | {"data": values})
    echo = {} if inference.id is None else {"id": inference.id}
    header = msgspec.json.encode({"model_name": model_name, "model_version": MODEL_VERSION, **echo, "outputs": outputs})
    if not blobs:
        return Response(header, media_type="application/json")
    return Response(b"".join([header, *blobs]), 200, {JSON_LENGTH: str(len(header))}, "application/octet-stream")


def _pack(values: list[Any], datatype: str) -> bytes:
    if datatype == "BYTES":
        return b"".join(struct.pack("<I", len(text)) + text for text in map(str.encode, values))
    return struct.pack(f"<{len(values)}{_STRUCT_CODES[datatype]}", *values)


def _bad(message: str) -> RefusalError:
    return RefusalError(Code.BAD_REQUEST, message)
