"""The life of a request: read it, check its images, admit it, wait for the engine, and judge."""

import asyncio
import math
import time
from collections.abc import Callable
from typing import NamedTuple, cast

from starlette.requests import Request

from oodgate.api.admission import Admission
from oodgate.api.capture import captures_for
from oodgate.api.engine_client import EngineClient, EngineConnection, PendingRequest
from oodgate.api.forms import Body, Upload, from_base64
from oodgate.api.parameters import Parameters, parameters_of, with_options
from oodgate.api.turns import map_in_turns
from oodgate.api.uploads import Uploads
from oodgate.errors import CALLER_GONE, Code, Failure, RefusalError
from oodgate.imaging.header import Header, read_header
from oodgate.messages.control import ServiceState
from oodgate.messages.jobs import Job
from oodgate.messages.shared_files import Region
from oodgate.monitoring import metrics
from oodgate.monitoring.signs import SignCounts
from oodgate.monitoring.sources import SourceLabels
from oodgate.predictions.judge import Judge
from oodgate.predictions.outcomes import Outcome, Scored
from oodgate.predictions.replies import ErrorReply, Prediction
from oodgate.settings import Settings

# It takes the body's pieces, its content type, and the most images allowed.
Unpack = Callable[[list[bytes], str, int], Body]

REQUEST_ID, SOURCE = "oodgate.request_id", "oodgate.source"  # their keys in a request's scope

_UNWATCHED_SECONDS = 0.05
_INLINE_BYTES = 4 * 2**20  # larger bodies are unpacked on a thread, so that other requests are answered meanwhile
_UPLOAD, _TOTAL = metrics.STAGE_SECONDS.labels("upload"), metrics.STAGE_SECONDS.labels("total")
_DECISIONS = {decision: metrics.PREDICTIONS.labels(decision) for decision in ("accept", "reject")}


class CheckedImage(NamedTuple):
    data: bytes
    header: Header


class Front:
    def __init__(self, settings: Settings, socket: str, region: Region) -> None:
        """`socket` is the path on which the engine's outcomes arrive."""
        self.settings = settings
        self.admission = Admission(settings.timeout)
        self.uploads = Uploads(settings)
        self.engine = EngineClient(socket, region)
        self.state = ServiceState(None, [], None, 1, {}, {})
        self._captures = captures_for(settings)
        self._sources = SourceLabels()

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
        self.admission.check_early()
        arrived = time.monotonic()
        parameters = parameters_of(request, explain=explain)
        inflater = self.uploads.check_headers(request)
        self.engine.connection()  # so as not to read a body that there is no engine for

        content = await self.uploads.read(request, inflater)
        size = sum(map(len, content))
        try:
            _UPLOAD.observe(time.monotonic() - arrived)
            parameters, images = await self._unpacked(request, content, unpack, parameters)
            connection = self.engine.connection()
            judge = connection.judge
            terms = judge.terms_for(parameters.false_alarm_rate, parameters.error_rate)
            pending = self._send(connection, images, parameters, explain=explain)
            # The engine has its own copy, which still counts against the budget. Ours is kept only for captures.
            kept = [self._what_to_keep(image) for image in images]
            del content, images
            outcomes = iter(await self._outcomes(request, pending) if pending else ())
        finally:
            self.uploads.release(size)

        def reply_for(image: bytes | Failure) -> Prediction | ErrorReply:
            outcome = image if isinstance(image, Failure) else next(outcomes)
            if isinstance(outcome, Failure):
                return ErrorReply.of(outcome.code, outcome.message)
            if explain:  # not recorded: callers explain their rejections, which would count those twice
                return judge.explanation(outcome, terms)
            prediction = judge.prediction(outcome, terms)
            signs = connection.sign_counts(self._sources.label_for(request.scope[SOURCE]))
            self._count(judge, signs, outcome, prediction)
            for capture in self._captures:
                capture.offer(cast(bytes, image), prediction, request.scope[REQUEST_ID], request.scope[SOURCE])
            return prediction

        replies = await map_in_turns(reply_for, kept)
        _TOTAL.observe(time.monotonic() - arrived)
        return replies

    async def _unpacked(
        self, request: Request, content: list[bytes], unpack: Unpack, parameters: Parameters
    ) -> tuple[Parameters, list[CheckedImage | Failure]]:
        arguments = content, request.headers.get("content-type", ""), self.settings.max_images
        is_large = sum(map(len, content)) > _INLINE_BYTES
        body = await asyncio.to_thread(unpack, *arguments) if is_large else unpack(*arguments)
        return with_options(parameters, body.options), await map_in_turns(self._checked, body.images)

    def _what_to_keep(self, image: CheckedImage | Failure) -> bytes | Failure:
        if isinstance(image, Failure):
            return image
        return image.data if self._captures else b""

    def _checked(self, upload: Upload) -> CheckedImage | Failure:
        try:
            data = from_base64(upload) if isinstance(upload, str) else upload
            return CheckedImage(data, read_header(data, self.settings.max_pixels))
        except RefusalError as refusal:
            return Failure.of(refusal)

    def _send(
        self,
        connection: EngineConnection,
        given: list[CheckedImage | Failure],
        parameters: Parameters,
        *,
        explain: bool,
    ) -> PendingRequest | None:
        images = [image for image in given if isinstance(image, CheckedImage)]
        if not images:
            return None
        booking = self.admission.admit([image.header for image in images], (parameters.timeout_ms or math.inf) / 1000)
        deadline, ids = booking.start + booking.seconds, self.engine.job_ids
        jobs = [
            Job(
                next(ids),
                memoryview(data),
                header,
                booking.due(index),
                deadline,
                parameters.top,
                explain,
                parameters.preview,
            )
            for index, (data, header) in enumerate(images)
        ]
        return self.engine.send(connection, jobs, booking)

    async def _outcomes(self, request: Request, pending: PendingRequest) -> list[Outcome]:
        loop, booking = asyncio.get_running_loop(), pending.booking

        async def watch() -> None:
            try:
                async with asyncio.timeout(booking.start + booking.seconds - time.monotonic()):
                    await request.receive()  # the body has been read, so nothing but a disconnect can come
                pending.end(CALLER_GONE)
            except TimeoutError:
                pending.end(
                    Failure(Code.DEADLINE_EXCEEDED, f"No answer within the deadline of {booking.seconds:.3g} s.")
                )

        # A task is costly, and most requests to a fast engine are answered before they need one.
        watchers: list[asyncio.Task[None]] = []
        patience = min(_UNWATCHED_SECONDS, booking.seconds)
        timer = loop.call_later(patience, lambda: watchers.append(loop.create_task(watch())))
        try:
            failure = await pending.ended
            if failure:
                raise failure.refusal()
            return [pending.outcomes[job_id] for job_id in pending.ids]
        finally:
            timer.cancel()
            for watcher in watchers:
                watcher.cancel()
            self.engine.withdraw(pending)

    def _count(self, judge: Judge, signs: SignCounts, scored: Scored, prediction: Prediction) -> None:
        """Metrics use the bundle's own terms, so that a caller's own rate cannot move the OOD-rate alert."""
        rejected = judge.threshold.rejects(scored.score)
        _DECISIONS["reject" if rejected else "accept"].inc()
        metrics.P_VALUE.observe(prediction.p_value)
        metrics.RELATIVE_SCORE.observe(judge.relative(prediction.ood_score))
        if rejected and self.settings.class_metrics:
            metrics.REJECTIONS_BY_CLASS.labels(prediction.class_index, prediction.label).inc()
        confident = bool(judge.terms.errors and judge.terms.are_confident(scored.score, scored.doubt))
        if confident:
            metrics.CONFIDENT.inc()
        signs.count(prediction.p_value, rejected=rejected, confident=confident)
