"""What to send, what a response means and when to try again, with no network in it. Both clients drive this."""

import email.utils
import io
import os
import random
import time
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Generic, TypeVar, Union

import httpx
from pydantic import ValidationError

from oodgate_client import errors
from oodgate_client.replies import Prediction

if TYPE_CHECKING:
    from PIL.Image import Image  # no dependency: only callers who have Pillow can pass one

Reply = TypeVar("Reply", bound=Prediction)
Error = TypeVar("Error", bound=errors.OodgateError)

_LONGEST_WAIT_SECONDS = 60
_ERRORS = {401: errors.AuthenticationError, 408: errors.DeadlineError, 504: errors.DeadlineError}
_ORIENTATION = 0x0112
_RETRIED = 429, 502, 503


ImageLike = Union[str, os.PathLike[str], bytes, bytearray, memoryview, "Image"]


def encode(image: ImageLike) -> bytes:
    if isinstance(image, bytes | bytearray | memoryview):
        return bytes(image)
    try:
        return Path(image).read_bytes() if isinstance(image, str | os.PathLike) else _losslessly(image)
    except OSError as error:
        raise errors.UnreadableFileError(str(error), "unreadable_file") from error


def _losslessly(image: "Image") -> bytes:
    """With its orientation and colour profile, so that it gets the prediction of the file it came from."""
    if image.mode in ("HSV", "YCbCr", "RGBX"):
        image = image.convert("RGB")
    file = io.BytesIO()
    image.load()  # a TIFF turns itself upright on loading
    tags, profile = image.getexif(), image.info.get("icc_profile")
    exif = type(tags)()  # an empty one, without importing Pillow
    exif[_ORIENTATION] = tags.get(_ORIENTATION, 1)
    # Compressing would take longer than sending, until an image nears the server's limit on bytes.
    is_small = image.width * image.height < 4_000_000
    is_plain = image.mode == "RGB" and exif[_ORIENTATION] == 1 and not (profile or "transparency" in image.info)
    if is_small and is_plain:
        image.save(file, "BMP")  # PNG filters every row, even when it does not compress
    else:
        kind = "TIFF" if image.mode in ("CMYK", "LAB", "F", "I", "PA") else "PNG"
        image.save(file, kind, exif=exif, icc_profile=profile, compress_level=0 if is_small else 1)
    return file.getvalue()


@dataclass
class Call(Generic[Reply]):
    request: httpx.Request
    reply_type: type[Reply]
    retries: int
    tries: int = 0

    def settle(self, outcome: httpx.Response | httpx.RequestError) -> Reply | float:
        """The reply, or the seconds to wait before sending again."""
        self.tries += 1
        if isinstance(outcome, httpx.ReadTimeout | httpx.WriteTimeout):
            raise errors.DeadlineError("The server did not answer in time.", "timeout") from outcome
        if isinstance(outcome, httpx.RequestError):
            return self._wait_or_raise(errors.UnavailableError(str(outcome) or repr(outcome), "unreachable"), 0)
        if outcome.status_code in _RETRIED:
            return self._wait_or_raise(_error(errors.UnavailableError, outcome), _retry_after(outcome))
        if not outcome.is_success:
            usual = errors.RefusedError if outcome.is_client_error else errors.OodgateError
            raise _error(_ERRORS.get(outcome.status_code, usual), outcome)
        try:
            reply = self.reply_type.model_validate_json(outcome.content)
        except ValidationError as error:
            raise _error(errors.OodgateError, outcome) from error
        reply.request_id = outcome.headers.get("x-request-id")
        return reply

    def _wait_or_raise(self, error: errors.UnavailableError, asked: float) -> float:
        if self.tries > self.retries or asked > _LONGEST_WAIT_SECONDS:
            raise error
        # Jitter, so that callers who were shed together do not come back together.
        return max(asked, min(0.25 * 2.0 ** (self.tries - 1), 8)) * random.uniform(1, 1.25)


def _error(kind: type[Error], response: httpx.Response) -> Error:
    try:
        problem = response.json()["error"]
        message, code = problem["message"], problem["code"]
    except (ValueError, KeyError, TypeError):  # a proxy's own page
        message, code = f"HTTP {response.status_code}: {response.text[:200]}", "unexpected_response"
    return kind(message, code, response.status_code, response.headers.get("x-request-id"))


def _retry_after(response: httpx.Response) -> float:
    value = response.headers.get("retry-after", "")
    date = email.utils.parsedate_tz(value)
    if date:
        return email.utils.mktime_tz(date) - time.time()
    return float(value) if value.replace(".", "", 1).isdecimal() else 0
