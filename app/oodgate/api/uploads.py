"""Reading request bodies within one budget of memory, which neither stalled nor large ones can take from the rest."""

import asyncio
import time
from dataclasses import dataclass, field

from starlette.requests import Request

from oodgate.api.admission import overloaded
from oodgate.api.compression import Inflater
from oodgate.errors import CALLER_GONE, Code, RefusalError
from oodgate.settings import Settings

_PROGRESS_BYTES = 16 * 1024  # an upload makes progress each time that so many more arrive
_STALLED_SECONDS = 1.0
_SMALL_BODY_BYTES = 8 * 2**20
_LARGE_BODIES_SHARE = 7 / 8


@dataclass(eq=False, slots=True)
class _Upload:
    timer: asyncio.Timeout
    progress_time: float
    progress_bytes: int = 0
    compressed: int = 0
    held: int = 0
    chunks: list[bytes] = field(default_factory=list)
    evicted: bool = False


class Uploads:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._arriving: set[_Upload] = set()
        self._held = 0
        self.share_among(fronts=1)

    def share_among(self, fronts: int) -> None:
        self._limit = max(self._settings.queue_bytes / fronts, self._settings.max_bytes / _LARGE_BODIES_SHARE)

    @property
    def pressure(self) -> float:
        return self._held / self._limit

    def check_headers(self, request: Request) -> Inflater | None:
        """Returns what a compressed body needs."""
        self._check_length(int(request.headers.get("content-length", "").lstrip("0") or 0))
        encoding = request.headers.get("content-encoding", "identity").lower()
        return None if encoding == "identity" else Inflater(encoding)

    async def read(self, request: Request, inflater: Inflater | None) -> list[bytes]:
        """Returns the body in pieces. Its bytes count against the budget until they are released."""
        upload = _Upload(asyncio.timeout(self._settings.timeout), time.monotonic())
        self._arriving.add(upload)
        try:
            async with upload.timer:
                while await self._take_more(upload, request, inflater):
                    pass
        except BaseException as error:
            self.release(upload.held)
            if isinstance(error, TimeoutError):
                raise self._too_slow(upload) from None
            raise
        finally:
            self._arriving.discard(upload)
        return upload.chunks

    def release(self, size: int) -> None:
        self._held -= size

    async def _take_more(self, upload: _Upload, request: Request, inflater: Inflater | None) -> bool:
        """Whether there is still more to come."""
        message = await request.receive()
        if message["type"] == "http.disconnect":
            raise CALLER_GONE.refusal()
        chunk, more = message.get("body", b""), message.get("more_body", False)
        if inflater is None:
            self._take(upload, chunk)
            if more:
                self._note_progress(upload)
            return more
        upload.compressed += len(chunk)
        self._check_length(upload.compressed)
        for piece in inflater.pieces(chunk, is_last=not more):
            self._take(upload, piece)
            self._note_progress(upload)
            await asyncio.sleep(0)  # a few kilobytes can hold many megabytes
        return more

    def _take(self, upload: _Upload, chunk: bytes) -> None:
        if upload.evicted:
            raise TimeoutError
        length = upload.held + len(chunk)
        self._check_length(length)
        limit = self._limit * _LARGE_BODIES_SHARE if length > _SMALL_BODY_BYTES else self._limit
        while self._held + len(chunk) > limit:
            self._evict_a_stalled_upload(but=upload)
        self._held += len(chunk)
        upload.held = length
        if chunk:
            upload.chunks.append(chunk)

    def _note_progress(self, upload: _Upload) -> None:
        """Counts bytes both as sent and as inflated, since either can stand still while the other grows."""
        done = upload.held + upload.compressed
        if done >= upload.progress_bytes + _PROGRESS_BYTES and not upload.timer.expired():
            upload.progress_bytes, upload.progress_time = done, time.monotonic()
            upload.timer.reschedule(asyncio.get_running_loop().time() + self._settings.timeout)

    def _evict_a_stalled_upload(self, *, but: _Upload) -> None:
        stalled_since = time.monotonic() - _STALLED_SECONDS
        stalled = [other for other in self._arriving - {but} if other.held and other.progress_time < stalled_since]
        if not stalled:
            raise overloaded("bytes", "The queue holds as many bytes as it may.")
        victim = max(stalled, key=lambda other: other.held)
        self.release(victim.held)
        victim.held, victim.chunks, victim.evicted = 0, [], True
        if not victim.timer.expired():
            victim.timer.reschedule(0)

    def _check_length(self, length: int) -> None:
        if length > self._settings.max_bytes:
            raise RefusalError(
                Code.TOO_MANY_BYTES, f"The body is over the limit of {self._settings.max_bytes:,} bytes."
            )

    def _too_slow(self, upload: _Upload) -> RefusalError:
        if upload.evicted:
            return RefusalError(Code.UPLOAD_TIMEOUT, "The upload stalled while other requests needed its memory.")
        message = f"The upload stalled: fewer than {_PROGRESS_BYTES:,} bytes came in {self._settings.timeout:g} s."
        return RefusalError(Code.UPLOAD_TIMEOUT, message)
