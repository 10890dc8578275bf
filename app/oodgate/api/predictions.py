"""The routes that take images."""

from fastapi import FastAPI, Request, Response
from pydantic import BaseModel

from oodgate.api import openapi
from oodgate.api.forms import many_images, one_image
from oodgate.api.front import Front
from oodgate.api.turns import map_in_turns
from oodgate.monitoring import metrics
from oodgate.predictions.replies import BatchReply, ErrorReply, Explanation, Prediction, or_raise


def add_routes(app: FastAPI, front: Front) -> None:
    @app.post("/predict", response_model=Prediction, responses=openapi.ERRORS, openapi_extra=openapi.ONE_IMAGE)
    async def predict(request: Request) -> Response:
        """The class of one image, its out-of-distribution score, and whether to accept it."""
        (reply,) = await front.answer(request, one_image)
        return _json(or_raise(reply))

    @app.post("/predict/batch", response_model=BatchReply, responses=openapi.ERRORS, openapi_extra=openapi.MANY_IMAGES)
    async def predict_batch(request: Request) -> Response:
        """A prediction or an error for each image, in order."""
        replies = await front.answer(request, many_images)
        for reply in replies:
            if isinstance(reply, ErrorReply):
                metrics.ERRORS.labels(reply.error.code).inc()
        results = await map_in_turns(lambda reply: reply.model_dump_json(exclude_none=True), replies)
        return Response(f'{{"results":[{",".join(results)}]}}', media_type="application/json")

    @app.post("/explain", response_model=Explanation, responses=openapi.ERRORS, openapi_extra=openapi.EXPLAINED_IMAGE)
    async def explain(request: Request) -> Response:
        """The prediction, the parts of its score, and where in the image the strangeness lies."""
        (reply,) = await front.answer(request, one_image, explain=True)
        return _json(or_raise(reply))


def _json(reply: BaseModel) -> Response:
    return Response(reply.model_dump_json(exclude_none=True), media_type="application/json")
