"""The images and options in a request body: raw, multipart or base64 in JSON."""

import binascii
import codecs
import itertools
import re
from typing import NamedTuple

import msgspec
import pybase64

from oodgate.api.multipart import parts_of, starts_with_a_boundary
from oodgate.api.parameters import Options
from oodgate.errors import Code, RefusalError
from oodgate.imaging.formats import is_image

Upload = bytes | str  # a file, or its base64

_SPARE_FIELDS = 32
_JSON_OBJECT = re.compile(rb'(\xef\xbb\xbf)?\s{0,64}\{\s{0,64}["}]')
_FROM_URL_SAFE = bytes.maketrans(b"-_", b"+/")
_LONGEST_OPTION = 200


class Body(NamedTuple):
    images: list[Upload]
    options: Options


class OneImage(msgspec.Struct):
    image: str


class ManyImages(msgspec.Struct):
    images: list[str]


def one_image(chunks: list[bytes], content_type: str, max_images: int) -> Body:
    body = _unpack(chunks, content_type, max_images, OneImage)
    if len(body.images) > 1:
        raise RefusalError(Code.MULTIPLE_IMAGES, f"Got {len(body.images)} files. Send one, or use /predict/batch.")
    return body


def many_images(chunks: list[bytes], content_type: str, max_images: int) -> Body:
    body = _unpack(chunks, content_type, max_images, ManyImages)
    check_count(body.images, max_images)
    return body


def check_count(images: list[Upload], max_images: int) -> None:
    if len(images) > max_images:
        raise _too_many(max_images)
    if not images:
        raise RefusalError(Code.MISSING_FIELD, "The request lists no images.")


def from_json[T: msgspec.Struct](content: bytes, shape: type[T], max_images: int) -> tuple[T, Options]:
    """Returns the fields that `shape` names, and all the others, which must be options."""
    # Millions of tiny values would cost far more than their bytes. A data URL has a comma of its own.
    most_commas = 2 * max_images + 8 * _SPARE_FIELDS
    if len(content.split(b",", most_commas)) > most_commas:
        raise _too_many(max_images)
    try:
        document = msgspec.json.decode(content.removeprefix(codecs.BOM_UTF8))
        fields = msgspec.convert(document, shape)
        return fields, [(name, value) for name, value in document.items() if name not in shape.__struct_fields__]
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


def _unpack(chunks: list[bytes], content_type: str, max_images: int, shape: type[OneImage | ManyImages]) -> Body:
    """The bytes outrank the content type, which curl and many clients set wrongly."""
    if chunks and starts_with_a_boundary(chunks[0]):  # a long form is then never copied whole
        return _from_form(chunks, content_type, max_images)
    content = b"".join(chunks)
    if not content or is_image(content):
        return Body([content], [])
    is_json = _JSON_OBJECT.match(content)
    if not is_json and (starts_with_a_boundary(content) or content_type.lower().startswith("multipart/")):
        return _from_form([content], content_type, max_images)
    if is_json or "json" in content_type.lower():
        fields, options = from_json(content, shape, max_images)
        return Body([fields.image] if isinstance(fields, OneImage) else list(fields.images), options)
    return Body([content], [])


def _from_form(chunks: list[bytes], content_type: str, max_images: int) -> Body:
    """The images are the fields named `file`. Where there are none, they are the files under any other name."""
    most = max_images + _SPARE_FIELDS
    parts = list(itertools.islice(parts_of(chunks, content_type), most + 1))
    if len(parts) > most:
        raise _too_many(max_images)
    names = {part.name for part in parts if part.is_file or is_image(part.content)}
    if any(part.name == "file" for part in parts):
        names = {"file"}
    images: list[Upload] = [part.content for part in parts if part.name in names]
    if not images:
        raise RefusalError(Code.MISSING_FIELD, "The form has no file. Send the image as the field 'file'.")
    fields = [part for part in parts if part.name not in names]
    return Body(images, [(part.name, part.content[:_LONGEST_OPTION].decode(errors="replace")) for part in fields])


def _too_many(max_images: int) -> RefusalError:
    return RefusalError(Code.TOO_MANY_IMAGES, f"Too many images or fields: a request may hold {max_images} images.")
