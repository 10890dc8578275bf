"""The life of a request: read it, check its images, admit it, wait for the engine, and judge."""

import asyncio
import math
import time
from collections.abc import Callable
from typing import NamedTuple

from starlette.requests import Request

from oodgate.api.admission import Admission
from oodgate.api.capture import captures_for
from oodgate.api.engine_client import EngineClient, EngineConnection
from oodgate.api.forms import Body, Upload, from_base64
from oodgate.api.parameters import Parameters, parameters_of, with_options
from oodgate.api.turns import map_in_turns
from oodgate.api.uploads import Uploads
from oodgate.errors import CALLER_GONE, Code, Failure, RefusalError
from oodgate.imaging.header import Header, read_header
from oodgate.messages.control import ServiceState
from oodgate.messages.jobs import Job
from oodgate.monitoring import metrics
from oodgate.predictions.judge import Judge
from oodgate.predictions.outcomes import Outcome, Scored
from oodgate.predictions.replies import ErrorReply, Prediction
from oodgate.settings import Settings

Unpack = Callable[[bytes, str, int], Body]  # takes the body, its content type, and the most images allowed

REQUEST_ID = "oodgate.request_id"  # its key in a request's scope

_INLINE_BYTES = 2**20  # larger bodies are unpacked on a thread, so that other requests are answered meanwhile
_UPLOAD, _TOTAL = metrics.STAGE_SECONDS.labels("upload"), metrics.STAGE_SECONDS.labels("total")
_DECISIONS = {decision: metrics.PREDICTIONS.labels(decision) for decision in ("accept", "reject")}


class CheckedImage(NamedTuple):
    data: bytes
    header: Header


class Front:
    def __init__(self, settings: Settings, socket: str) -> None:
        """`socket` is the path on which the engine's outcomes arrive."""
        self.settings = settings
        self.admission = Admission(settings.timeout)
        self.uploads = Uploads(settings)
        self.engine = EngineClient(socket)
        self.state = ServiceState(None, [], None, 1, {}, {})
        self._captures = captures_for(settings)

    def follow(self, state: ServiceState) -> None:
        # In a reload the old estimate stays, since the new engine timed itself while sharing the cores.
        if state.engine and self.engine.current is None:
            self.admission.ordinary.guess(state.engine.seconds_per_image * state.fronts)
        self.state = state
        self.uploads.share_among(state.fronts)
        self.engine.follow(state.engine, state.retiring)

    def check_ready(self) -> None:
        if self.state.grace is not None:
            raise RefusalError(Code.DRAINING, "The server is shutting down.")
        self.engine.connection()

    async def answer(self, request: Request, unpack: Unpack, *, explain: bool = False) -> list[Prediction | ErrorReply]:
        """A reply for each image. Raises where the request as a whole fails."""
        arrived = time.monotonic()
        parameters = parameters_of(request)
        self.uploads.check_headers(request)
        self.engine.connection()  # so as not to read a body that there is no engine for

        content = await self.uploads.read(request)
        try:
            _UPLOAD.observe(time.monotonic() - arrived)
            arguments = content, request.headers.get("content-type", ""), self.settings.max_images
            body = await asyncio.to_thread(unpack, *arguments) if len(content) > _INLINE_BYTES else unpack(*arguments)
            parameters = with_options(parameters, body.options)
            images = await map_in_turns(self._checked, body.images)

            connection = self.engine.connection()
            judge = connection.judge
            terms = judge.terms_for(parameters.false_alarm_rate, parameters.error_rate)
            readable = [image for image in images if isinstance(image, CheckedImage)]
            outcomes = iter(await self._ask(request, connection, readable, parameters, explain=explain))
        finally:
            self.uploads.release(len(content))

        def reply_for(image: CheckedImage | Failure) -> Prediction | ErrorReply:
            if isinstance(image, Failure):
                return ErrorReply.of(image.code, image.message)
            outcome = next(outcomes)
            if isinstance(outcome, Failure):
                return ErrorReply.of(outcome.code, outcome.message)
            if explain:  # not recorded: callers explain their rejections, which would count those twice
                return judge.explanation(outcome, terms)
            prediction = judge.prediction(outcome, terms)
            self._count(judge, outcome, prediction)
            for capture in self._captures:
                capture.offer(image.data, prediction, request.scope[REQUEST_ID])
            return prediction

        replies = await map_in_turns(reply_for, images)
        _TOTAL.observe(time.monotonic() - arrived)
        return replies

    def _checked(self, upload: Upload) -> CheckedImage | Failure:
        try:
            data = from_base64(upload) if isinstance(upload, str) else upload
            return CheckedImage(data, read_header(data, self.settings.max_pixels))
        except RefusalError as refusal:
            return Failure.of(refusal)

    async def _ask(
        self,
        request: Request,
        connection: EngineConnection,
        images: list[CheckedImage],
        parameters: Parameters,
        *,
        explain: bool,
    ) -> list[Outcome]:
        if not images:
            return []
        booking = self.admission.admit([image.header for image in images], (parameters.timeout_ms or math.inf) / 1000)
        deadline = booking.start + booking.seconds
        jobs = [
            Job(next(self.engine.job_ids), data, header, booking.due(index), deadline, parameters.top, explain)
            for index, (data, header) in enumerate(images)
        ]
        pending = self.engine.send(connection, jobs, booking)

        async def end_on_disconnect() -> None:
            await request.receive()  # the body has been read, so nothing else can come
            pending.end(CALLER_GONE)

        def end_at_deadline() -> None:
            pending.end(Failure(Code.DEADLINE_EXCEEDED, f"No answer within the deadline of {booking.seconds:.3g} s."))

        loop = asyncio.get_running_loop()
        watcher = loop.create_task(end_on_disconnect())
        timer = loop.call_later(booking.seconds, end_at_deadline)
        try:
            failure = await pending.ended
            if failure:
                raise failure.refusal()
            return [pending.outcomes[job.id] for job in jobs]
        finally:
            watcher.cancel()
            timer.cancel()
            self.engine.withdraw(pending)

    def _count(self, judge: Judge, scored: Scored, prediction: Prediction) -> None:
        """Metrics use the bundle's own terms, so that a caller's own rate cannot move the OOD-rate alert."""
        rejected = prediction.ood_score >= judge.threshold.value
        _DECISIONS["reject" if rejected else "accept"].inc()
        metrics.P_VALUE.observe(prediction.p_value)
        metrics.RELATIVE_SCORE.observe(judge.relative(prediction.ood_score))
        if rejected and self.settings.class_metrics:
            metrics.REJECTIONS_BY_CLASS.labels(prediction.class_index, prediction.label).inc()
        if judge.terms.is_confident(scored):
            metrics.CONFIDENT.inc()
