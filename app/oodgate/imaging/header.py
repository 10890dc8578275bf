"""What can be learnt of an image, and refused, without decoding it."""

import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import msgspec
import pi_heif
from PIL import ExifTags, Image, ImageFile, JpegImagePlugin, PngImagePlugin, UnidentifiedImageError

from oodgate.errors import Code, RefusalError
from oodgate.imaging.jpeg import END_MARKER, Subsampling, plain_subsampling

MAX_BYTES = 64 * 2**20
MAX_PIXELS = 128_000_000
MAX_SIDE = 65_535  # Pillow spends a pointer on each row, so a thin image costs far more than its pixels

# Pillow is only ever offered the decoder that matches, so its other formats are out of reach.
SIGNATURES = {
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG\r\n\x1a\n",
    "WEBP": rb"RIFF....WEBP",
    "AVIF": rb"....ftyp(....){0,12}?avi[fs]",
    "HEIF": rb"....ftyp(he[iv][cxms]|mif1|msf1)",
    "GIF": rb"GIF8[79]a",
    "BMP": rb"BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0",
    "TIFF": rb"II[*+]\0|MM\0[*+]",
}
_SIGNATURE = re.compile(b"|".join(b"(?P<%b>%b)" % (n.encode(), s) for n, s in SIGNATURES.items()), re.DOTALL)
_RAN_OUT = re.compile(r"truncated|end of file|not enough (image )?data|eof", re.IGNORECASE)

pi_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)
PngImagePlugin.MAX_TEXT_CHUNK = 16 * 2**20  # editors leave megabytes of XMP history in ordinary files
Image.MAX_IMAGE_PIXELS = None  # read_header() applies the configured limit
warnings.filterwarnings("ignore", module=r"PIL\.")  # broken metadata is ignored, and callers cannot fill the log


class Header(msgspec.Struct, frozen=True, array_like=True):
    width: int  # when upright
    height: int
    plain_jpeg: Subsampling | None = None  # set for the JPEGs that a GPU may decode

    @property
    def pixels(self) -> int:
        return self.width * self.height


class _HeaderStream(io.BytesIO):
    """Pillow steps over junk a byte at a time, which would take seconds in a large file."""

    reads_left = 100_000

    def read(self, size: int | None = -1, /) -> bytes:
        self.reads_left -= 1
        if self.reads_left < 0:
            raise OSError("no image follows the header")
        return super().read(size)


def is_image(data: bytes) -> bool:
    return _SIGNATURE.match(data) is not None


def sniff(data: bytes) -> str:
    """The format, from the first bytes alone."""
    if not data:
        raise RefusalError(Code.EMPTY_IMAGE, "The image is empty.")
    if (match := _SIGNATURE.match(data)) and match.lastgroup:
        return match.lastgroup
    raise RefusalError(Code.UNSUPPORTED_FORMAT, f"Not an image in a supported format ({', '.join(SIGNATURES)}).")


@contextmanager
def opened(data: bytes, stream_type: type[io.BytesIO] = io.BytesIO) -> Iterator[ImageFile.ImageFile]:
    """The image, not yet decoded. Whatever Pillow raises inside the block becomes a refusal."""
    kind = sniff(data)
    if _container_is_cut(kind, data):
        raise _truncated(kind)
    stream = stream_type(data)
    try:
        yield Image.open(stream, formats=[kind])
    except RefusalError:
        raise
    except UnidentifiedImageError as error:
        if kind != "WEBP" and stream.tell() >= len(data):
            raise _truncated(kind) from error
        raise RefusalError(Code.CORRUPT_IMAGE, f"The {kind} header is damaged or cut short.") from error
    except Exception as error:  # the decoders raise a dozen types on damaged files
        if _RAN_OUT.search(str(error)):
            raise _truncated(kind) from error
        raise RefusalError(Code.CORRUPT_IMAGE, f"The {kind} data is damaged or cut short: {error}") from error


def read_header(data: bytes, max_pixels: int = MAX_PIXELS) -> Header:
    with opened(data, _HeaderStream) as image:
        width, height = image.size
        if width * height > max_pixels or max(width, height) > MAX_SIDE:
            raise RefusalError(
                Code.TOO_MANY_PIXELS,
                f"The image is {width}x{height}; the limits are {max_pixels:,} pixels and {MAX_SIDE:,} a side.",
            )
        # TIFF reports its upright size already, and looking for a PNG's late EXIF chunk would decode it.
        unknown = image.format == "TIFF" or (image.format == "PNG" and "exif" not in image.info)
        tag = 1 if unknown else orientation(image)
        if tag >= 5:
            width, height = height, width
        if not isinstance(image, JpegImagePlugin.JpegImageFile):
            return Header(width, height)
        # GPU decoders accept half a JPEG. Searching from the scan skips the end marker of an EXIF thumbnail.
        if image.format == "JPEG" and image.fp and data.rfind(END_MARKER, image.fp.tell()) < 0:
            raise _truncated("JPEG")
        return Header(width, height, plain_subsampling(image, data) if tag == 1 else None)


def orientation(image: Image.Image) -> int:
    """The EXIF orientation, or 1 (upright) where it is absent or broken."""
    try:
        value = image.getexif().get(ExifTags.Base.Orientation)
    except Exception:
        return 1
    return int(value) if value is not None and value in range(1, 9) else 1


def _container_is_cut(kind: str, data: bytes) -> bool:
    if kind == "PNG":
        return data.rfind(b"IEND") < 0
    if kind == "WEBP":
        return int.from_bytes(data[4:8], "little") + 8 > len(data)
    if kind in ("AVIF", "HEIF"):
        start = 0
        for _ in range(64):  # the image is in the first few top-level boxes
            size, box = int.from_bytes(data[start : start + 4]), data[start + 4 : start + 8]
            if size == 1:
                size = int.from_bytes(data[start + 8 : start + 16])
            start += size
            if start > len(data) or not size:
                return size > 0 and box in (b"meta", b"mdat")
    return False


def _truncated(kind: str) -> RefusalError:
    return RefusalError(Code.TRUNCATED_IMAGE, f"The {kind} file is truncated: it ends before its image does.")
