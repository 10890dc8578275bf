"""Every error that oodgate reports on purpose."""

import contextlib
from collections.abc import Iterator, Mapping
from enum import StrEnum
from typing import Self

from msgspec import Struct

from oodgate_detectors import DetectorError


class Code(StrEnum):
    """Why one image or request got no prediction, with the HTTP status that goes with it."""

    status: int

    def __new__(cls, value: str, status: int) -> Self:
        code = str.__new__(cls, value)
        code._value_, code.status = value, status
        return code

    BAD_REQUEST = "bad_request", 400
    EMPTY_IMAGE = "empty_image", 400
    INVALID_BASE64 = "invalid_base64", 400
    INVALID_JSON = "invalid_json", 400
    INVALID_MULTIPART = "invalid_multipart", 400
    UNREADABLE_FILE = "unreadable_file", 400
    UNAUTHORIZED = "unauthorized", 401
    NOT_FOUND = "not_found", 404
    METHOD_NOT_ALLOWED = "method_not_allowed", 405
    UPLOAD_TIMEOUT = "upload_timeout", 408
    TOO_MANY_BYTES = "too_many_bytes", 413
    TOO_MANY_IMAGES = "too_many_images", 413
    TOO_MANY_PIXELS = "too_many_pixels", 413
    UNSUPPORTED_FORMAT = "unsupported_format", 415
    CORRUPT_IMAGE = "corrupt_image", 422
    TRUNCATED_IMAGE = "truncated_image", 422
    MISSING_FIELD = "missing_field", 422
    MULTIPLE_IMAGES = "multiple_images", 422
    INVALID_PARAMETER = "invalid_parameter", 422
    TOO_FEW_CALIBRATION_IMAGES = "too_few_calibration_images", 422
    NON_FINITE_SCORE = "non_finite_score", 422
    CALLER_GONE = "caller_gone", 499
    OVERLOADED = "overloaded", 503
    ENGINE_UNAVAILABLE = "engine_unavailable", 503
    DRAINING = "draining", 503
    DEADLINE_EXCEEDED = "deadline_exceeded", 504


class OodgateError(Exception):
    """A problem that the user can act on. The message says how."""


class OptionError(OodgateError):
    """A keyword, or an option of a command, is wrong."""

    def __init__(self, message: str, name: str = "") -> None:
        super().__init__(f"{name}: {message}" if name else message)
        self.message, self.name = message, name


class BundleError(OodgateError):
    """A bundle cannot be read or written."""


class ModelError(OodgateError):
    """A classifier cannot be loaded or run."""


class RefusalError(OodgateError):
    """One image or request gets no prediction. Nothing else is affected."""

    def __init__(self, code: Code, message: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.code, self.message, self.headers = code, message, headers or {}

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.code, self.message)  # or a pool would hang on rebuilding its worker's error


class Failure(Struct, frozen=True, array_like=True, tag=True, gc=False):
    """A refusal as plain data, which can be sent, and has no traceback to keep a request's bytes alive."""

    code: Code
    message: str

    @classmethod
    def of(cls, refusal: RefusalError) -> Failure:
        return cls(refusal.code, refusal.message)

    def refusal(self) -> RefusalError:
        return RefusalError(self.code, self.message)


CALLER_GONE = Failure(Code.CALLER_GONE, "The caller disconnected.")


@contextlib.contextmanager
def own_errors() -> Iterator[None]:
    """Leaves a caller of the library one type to catch."""
    try:
        yield
    except (DetectorError, OSError) as error:
        raise OodgateError(str(error)) from error
