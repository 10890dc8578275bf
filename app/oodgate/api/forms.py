"""The images in a request body: raw, multipart or base64 in JSON."""

import binascii
import codecs
import re
from typing import TypeVar

import msgspec
import pybase64
from python_multipart import MultipartParser
from python_multipart.multipart import parse_options_header

from oodgate.errors import Code, RefusalError
from oodgate.imaging.header import is_image

T = TypeVar("T")
Upload = bytes | str  # a file, or its base64

_SPARE_FIELDS = 32
_JSON_OBJECT = re.compile(rb'(\xef\xbb\xbf)?\s{0,64}\{\s{0,64}["}]')
_FROM_URL_SAFE = bytes.maketrans(b"-_", b"+/")


class OneImage(msgspec.Struct):
    image: str


class ManyImages(msgspec.Struct):
    images: list[str]


def one_image(body: bytes, content_type: str, max_images: int) -> list[Upload]:
    images = _uploads(body, content_type, max_images, OneImage)
    if len(images) > 1:
        raise RefusalError(Code.MULTIPLE_IMAGES, f"Got {len(images)} files. Send one, or use /predict/batch.")
    return images


def many_images(body: bytes, content_type: str, max_images: int) -> list[Upload]:
    return within_limit(_uploads(body, content_type, max_images, ManyImages), max_images)


def within_limit(images: list[Upload], max_images: int) -> list[Upload]:
    if len(images) > max_images:
        raise _too_many(max_images)
    if not images:
        raise RefusalError(Code.MISSING_FIELD, "The request lists no images.")
    return images


def from_json(body: bytes, shape: type[T], max_images: int) -> T:
    # Millions of tiny values would cost far more than their bytes. A data URL has a comma of its own.
    if len(body.split(b",", most_commas := 2 * max_images + 8 * _SPARE_FIELDS)) > most_commas:
        raise _too_many(max_images)
    try:
        return msgspec.json.decode(body.removeprefix(codecs.BOM_UTF8), type=shape)
    except msgspec.ValidationError as error:
        raise RefusalError(Code.MISSING_FIELD, f"The JSON has a missing or mistyped field: {error}") from error
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise RefusalError(Code.INVALID_JSON, f"The body is not valid JSON: {error}") from error


def from_base64(text: str) -> bytes:
    if text.startswith(("http://", "https://")):
        raise RefusalError(Code.INVALID_BASE64, "The server fetches no URLs. Send the image itself, in base64.")
    if text[:5].lower() == "data:":
        text = text.partition(",")[2]
    try:
        return pybase64.b64decode(text, validate=True)
    except ValueError:  # tidying costs ten times the decoding, so it is done only on need
        tidy = text.encode().translate(_FROM_URL_SAFE, b" \t\r\n").rstrip(b"=")
    try:
        return pybase64.b64decode(tidy + b"=" * (-len(tidy) % 4), validate=True)
    except binascii.Error as error:
        raise RefusalError(Code.INVALID_BASE64, f"The image is not valid base64: {error}") from error


def _uploads(body: bytes, content_type: str, max_images: int, shape: type[OneImage | ManyImages]) -> list[Upload]:
    """The bytes outrank the content type, which curl and many clients set wrongly."""
    if not body or is_image(body):
        return [body]
    if content_type.lower().startswith("multipart/"):
        return _from_multipart(body, content_type, max_images)
    if "json" in content_type.lower() or _JSON_OBJECT.match(body):
        fields = from_json(body, shape, max_images)
        return [fields.image] if isinstance(fields, OneImage) else list(fields.images)
    return [body]


class _Form:
    """Collects the parts named `file`, in memory: Starlette's parser would spool large images to disk."""

    def __init__(self, max_images: int) -> None:
        self.files: list[list[bytes]] = []
        self.complete = False
        self._max_images, self._parts = max_images, 0
        self._name = self._value = b""
        self._keeping = False

    def on_part_begin(self) -> None:
        self._keeping, self._parts = False, self._parts + 1
        if self._parts > self._max_images + _SPARE_FIELDS:
            raise _too_many(self._max_images)

    def on_header_field(self, data: bytes, start: int, end: int) -> None:
        self._name += data[start:end]

    def on_header_value(self, data: bytes, start: int, end: int) -> None:
        self._value += data[start:end]

    def on_header_end(self) -> None:
        if (
            self._name.lower() == b"content-disposition"
            and parse_options_header(self._value)[1].get(b"name") == b"file"
        ):
            self._keeping = True
            self.files.append([])
        self._name = self._value = b""

    def on_part_data(self, data: bytes, start: int, end: int) -> None:
        if self._keeping:
            self.files[-1].append(data[start:end])

    def on_end(self) -> None:
        self.complete = True


_CALLBACKS = [name for name in vars(_Form) if name.startswith("on_")]


def _from_multipart(body: bytes, content_type: str, max_images: int) -> list[Upload]:
    form = _Form(max_images)
    try:
        if not (boundary := parse_options_header(content_type)[1].get(b"boundary")):
            raise ValueError("the content type names no boundary")
        MultipartParser(boundary, {name: getattr(form, name) for name in _CALLBACKS}).write(body)  # type: ignore[arg-type]
        if not form.complete:
            raise ValueError("it ends before its closing boundary")
    except ValueError as error:
        raise RefusalError(Code.INVALID_MULTIPART, f"The multipart body cannot be read: {error}") from error
    if not form.files:
        raise RefusalError(Code.MISSING_FIELD, "The form has no field named 'file'.")
    return [b"".join(pieces) for pieces in form.files]


def _too_many(max_images: int) -> RefusalError:
    return RefusalError(Code.TOO_MANY_IMAGES, f"Too many images or fields: a request may hold {max_images} images.")
