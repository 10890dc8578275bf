"""The review page's own small server. It answers only to the token in its address, and serves only shown images."""

import hmac
import threading
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Annotated, Any

from fastapi import Body, FastAPI, Request, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field

from oodgate.api.page import STATIC, one_document
from oodgate.bundle.writer import check_destination
from oodgate.datasets.answers_file import MOST_LABEL_LENGTH, Answer
from oodgate.errors import OodgateError, own_errors
from oodgate.imaging.files import read_image
from oodgate.model.labels import ClassNames
from oodgate.progress import say
from oodgate.reviewing.interview import SCREEN, Interview
from oodgate.reviewing.screens import groups_of, picture
from oodgate.teaching.course import class_reader

_STATIC = Path(__file__).parent / "static"
_THUMBNAIL_SIDE, _ZOOMED_SIDE = 320, 1280


class Change(BaseModel):
    row: int
    belongs: bool | None  # None withdraws the answer
    label: str = Field(default="", max_length=MOST_LABEL_LENGTH, pattern=r"^[^\x00-\x1f]*$")


def review_app(interview: Interview, token: str, out: Path) -> FastAPI:
    app, manifest = FastAPI(openapi_url=None), interview.bundle.manifest
    styles = STATIC / "theme.css", _STATIC / "review.css"
    page = one_document(_STATIC / "review.html", styles, [_STATIC / name for name in ("cards.js", "review.js")])
    class_of = class_reader(ClassNames.of(manifest))
    shown: dict[int, Path] = {}
    one_at_a_time, has_written = threading.Lock(), False

    def path_of(row: int) -> Path:
        if row not in shown:
            raise OodgateError("That image is not under review. Load the page again.")
        return shown[row]

    def tally() -> dict[str, Any]:
        answers = interview.answers.read().values()
        names = [answer.label for answer in answers if not answer.belongs]
        return {"answered": len(answers), "found": len(names), "kinds": sorted({*names, *manifest.kinds} - {""})}

    @app.middleware("http")
    async def guard(request: Request, answer: Callable[[Request], Awaitable[Response]]) -> Response:
        if not hmac.compare_digest(request.query_params.get("token", "").encode(), token.encode()):
            return Response("Use the whole address that `oodgate review` printed.", 403, media_type="text/plain")
        try:
            with own_errors():
                response = await answer(request)
        except OodgateError as error:
            response = JSONResponse({"problem": str(error)}, 422)
        response.headers.update({"Referrer-Policy": "no-referrer", "X-Content-Type-Options": "nosniff"})
        return response

    @app.get("/")
    def index() -> Response:
        return page()

    @app.post("/screen")
    def screen(skipped: Annotated[set[int], Body()]) -> dict[str, Any]:
        with one_at_a_time:
            rows, advice, enough = interview.questions(SCREEN, skipped & shown.keys())
            shown.update({row: interview.seen.paths[row] for row in rows})
            groups = [[card._asdict() for card in group] for group in groups_of(interview, rows)]
            fixed = {"action": interview.action, "classes": manifest.labels}
            return fixed | {"groups": groups, "advice": advice, "enough": enough, "tally": tally()}

    @app.post("/answers")
    def save(changes: list[Change]) -> dict[str, Any]:
        answers = {
            path_of(change.row): None if change.belongs is None else Answer(change.belongs, change.label.strip())
            for change in changes
        }
        for path, answer in answers.items():
            if answer:
                class_of(path, answer, 0)
        with one_at_a_time:
            interview.answers.write(answers)
            return tally()

    @app.post("/finish")
    def finish() -> dict[str, Any]:
        nonlocal has_written
        with one_at_a_time:
            if not interview.answers.read():
                raise OodgateError("Answer some of the questions first.")
            if out.exists():
                check_destination(out, force=has_written)
            saved, has_written = interview.finish(out), True
        say(str(saved))
        return {"path": str(out), "lines": list(saved.description.items())}

    @app.get("/images/{row}")
    def image(row: int, *, zoomed: bool = False) -> Response:
        side = _ZOOMED_SIDE if zoomed else _THUMBNAIL_SIDE
        jpeg = picture(read_image(path_of(row)), side, manifest.preprocessing.bit_depth)
        return Response(jpeg, media_type="image/jpeg")

    return app
