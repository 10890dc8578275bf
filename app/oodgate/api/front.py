"""The life of a request: admit it, read it, check its images, wait for the engine, and judge."""

import asyncio
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from starlette.requests import ClientDisconnect, Request

from oodgate import metrics
from oodgate.api.admission import Admission
from oodgate.api.capture import Capture
from oodgate.api.forms import Upload, from_base64
from oodgate.api.link import EngineLink, Switchboard
from oodgate.api.parameters import parameters_of
from oodgate.errors import Code, RefusalError
from oodgate.imaging.header import Header, read_header
from oodgate.judge import Judge
from oodgate.replies import ErrorReply, Prediction
from oodgate.settings import Settings
from oodgate.wire import Failure, Job, Outcome, Scored, ServiceState

Unpack = Callable[[bytes, str, int], list[Upload]]  # the body, its content type, and the most images allowed

_INLINE_BYTES = 2**20  # larger bodies are unpacked on a thread, so that probes are answered meanwhile
_UPLOAD, _TOTAL = metrics.STAGE_SECONDS.labels("upload"), metrics.STAGE_SECONDS.labels("total")
_DECISIONS = {decision: metrics.PREDICTIONS.labels(decision) for decision in ("accept", "reject")}
_GONE = Failure(Code.CALLER_GONE, "The caller disconnected.")


class Checked(NamedTuple):
    data: bytes
    header: Header


class Front:
    def __init__(self, settings: Settings, folder: Path) -> None:
        self.settings = settings
        self.admission = Admission()
        self.switchboard = Switchboard(folder, self.admission)
        self.state = ServiceState(None, [], None, 1, {}, {})
        self._capture = settings.capture_dir and Capture(
            settings.capture_dir, settings.capture_rate, settings.capture_bytes
        )

    def follow(self, state: ServiceState) -> None:
        self.state = state
        self.admission.byte_limit = max(self.settings.queue_bytes / state.fronts, self.settings.max_bytes)
        self.switchboard.follow(state.engine, state.retiring, state.fronts)

    def check_ready(self) -> None:
        if self.state.grace is not None:
            raise RefusalError(Code.DRAINING, "The server is shutting down.")
        self.switchboard.link()

    async def answer(self, request: Request, unpack: Unpack, *, explain: bool = False) -> list[Prediction | ErrorReply]:
        """A reply for each image. Raises where the request as a whole fails."""
        arrived, parameters = time.monotonic(), parameters_of(request)
        timeout = min(self.settings.timeout, (parameters.timeout_ms or float("inf")) / 1000)
        self._check_length(int(request.headers.get("content-length", 0)))
        self.switchboard.link()

        body = await self._read(request)
        try:
            _UPLOAD.observe(time.monotonic() - arrived)
            arguments = unpack, body, request.headers.get("content-type", "")
            large = len(body) > _INLINE_BYTES
            images = await asyncio.to_thread(self._check, *arguments) if large else self._check(*arguments)

            link = self.switchboard.link()
            threshold = link.judge.threshold_for(parameters.false_alarm_rate)
            jobs = [
                Job(next(self.switchboard.ids), image.data, image.header, arrived + timeout, parameters.top, explain)
                for image in images
                if isinstance(image, Checked)
            ]
            answers = zip(jobs, await self._ask(request, link, jobs, timeout) if jobs else [], strict=True)
        finally:
            self.admission.release(len(body))

        replies: list[Prediction | ErrorReply] = []
        for image in images:
            job, outcome = next(answers) if isinstance(image, Checked) else (None, image)
            if job is None or isinstance(outcome, Failure):
                replies.append(link.judge.reply(outcome, threshold))
            elif explain:  # not counted: callers explain their rejections, which would count those twice
                replies.append(link.judge.explanation(outcome, threshold, job.header))
            else:
                replies.append(verdict := link.judge.verdict(outcome, threshold))
                self._record(link.judge, outcome, verdict, job.data)
        _TOTAL.observe(time.monotonic() - arrived)
        return replies

    def _check_length(self, length: int) -> None:
        if length > self.settings.max_bytes:
            raise RefusalError(Code.TOO_MANY_BYTES, f"The body is over the limit of {self.settings.max_bytes:,} bytes.")

    async def _read(self, request: Request) -> bytes:
        """The body, whose bytes stay held against the queue's budget until the caller releases them."""
        if request.headers.get("content-encoding", "identity") != "identity":
            raise RefusalError(Code.UNSUPPORTED_FORMAT, "Compressed request bodies are not supported.")
        chunks, length = [], 0
        try:
            async with asyncio.timeout(self.settings.timeout):
                async for chunk in request.stream():
                    self._check_length(length + len(chunk))
                    self.admission.hold(len(chunk))
                    length += len(chunk)
                    chunks.append(chunk)
        except BaseException as error:
            self.admission.release(length)
            if isinstance(error, TimeoutError):
                raise RefusalError(Code.UPLOAD_TIMEOUT, f"The upload took over {self.settings.timeout:g} s.") from None
            if isinstance(error, ClientDisconnect):
                raise _GONE.refusal() from None
            raise
        return b"".join(chunks)

    def _check(self, unpack: Unpack, body: bytes, content_type: str) -> list[Checked | Failure]:
        images: list[Checked | Failure] = []
        for upload in unpack(body, content_type, self.settings.max_images):
            try:
                data = from_base64(upload) if isinstance(upload, str) else upload
                images.append(Checked(data, read_header(data, self.settings.max_pixels)))
            except RefusalError as refusal:
                images.append(Failure.of(refusal))
        return images

    async def _ask(self, request: Request, link: EngineLink, jobs: list[Job], timeout: float) -> list[Outcome]:
        self.admission.check(len(jobs), timeout)
        errand = self.switchboard.send(link, jobs)

        async def end_on_disconnect() -> None:
            await request.receive()  # the body has been read, so nothing else can come
            errand.end(_GONE)

        def end_at_deadline() -> None:
            errand.end(Failure(Code.DEADLINE_EXCEEDED, f"No verdict within the deadline of {timeout:g} s."))

        loop = asyncio.get_running_loop()
        watcher = loop.create_task(end_on_disconnect())
        timer = loop.call_later(jobs[0].deadline - time.monotonic(), end_at_deadline)
        try:
            if failure := await errand.ended:
                raise failure.refusal()
            return [errand.outcomes[job.id] for job in jobs]
        finally:
            watcher.cancel()
            timer.cancel()
            self.switchboard.withdraw(errand)

    def _record(self, judge: Judge, scored: Scored, verdict: Prediction, data: bytes) -> None:
        """Metrics use the bundle's threshold, so that a caller's own rate cannot move the OOD-rate alert."""
        rejected = scored.score >= judge.threshold.gamma
        _DECISIONS["reject" if rejected else "accept"].inc()
        metrics.P_VALUE.observe(verdict.p_value)
        metrics.RELATIVE_SCORE.observe(judge.relative(scored.score))
        if rejected and self.settings.class_metrics:
            metrics.REJECTIONS_BY_CLASS.labels(verdict.class_index, verdict.label).inc()
        if self._capture and verdict.decision == "reject":
            self._capture.offer(data, verdict)
