"""From a file of any supported format to a decoded Pillow image of 8 bits a sample. Runs in decoder processes."""

import io
import re
from typing import NamedTuple

import pi_heif
from PIL import AvifImagePlugin, Image, ImageFile, PngImagePlugin, UnidentifiedImageError
from PIL.ExifTags import Base as Tag

from oodgate.errors import RefusalError
from oodgate.imaging.colour import rescale_colour_key
from oodgate.imaging.formats import damaged, format_of, truncated, unsupported
from oodgate.imaging.header import declared_header
from oodgate.imaging.jpeg import Jpeg
from oodgate.imaging.preprocessing import Preprocessing
from oodgate.imaging.repairs import with_end_marker, without_damaged_notes
from oodgate.imaging.tiff_tags import read_tags

_RAN_OUT = re.compile(r"truncated|end of file|not enough (image )?data|eof", re.IGNORECASE)
_NOT_SUPPORTED = re.compile(r"unsupported|not supported|no decoding plugin", re.IGNORECASE)
_PNG_DEPTH_BYTE = 24
_PILLOWS_TIFF_COMPRESSIONS = 1, 2, 3, 4, 5, 6, 7, 8, 32773, 32946

pi_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)
AvifImagePlugin.DEFAULT_MAX_THREADS = 4  # it would start one for each of the host's cores, in every decoder
PngImagePlugin.MAX_TEXT_CHUNK = 16 * 2**20  # editors leave megabytes of XMP history in ordinary files


class Loaded(NamedTuple):
    image: Image.Image
    size: tuple[int, int]  # before it was reduced
    shrink: int = 1  # by how much it was reduced while decoding


def load(data: bytes, preprocessing: Preprocessing) -> Loaded:
    """Whatever a decoder raises becomes a refusal."""
    kind = format_of(data)
    try:
        if kind == "JPEG":
            return _load_jpeg(data, preprocessing)
        if kind == "PNG":
            image = _load_png(data, preprocessing.bit_depth)
        elif kind == "TIFF":
            image = _load_tiff(data, preprocessing.bit_depth)
        else:
            image = _decoded(_opened(data, kind))
    except RefusalError:
        raise
    except MemoryError as error:
        raise damaged(kind, "it needs far more memory than its declared size does") from error
    except Exception as error:  # the decoders raise a dozen types on damaged files
        if _RAN_OUT.search(str(error)):
            raise truncated(kind) from error
        if _NOT_SUPPORTED.search(str(error)):
            raise unsupported(f"an unusual kind of {kind} ({str(error)[:200]})") from error
        raise damaged(kind, error) from error
    return Loaded(image, image.size)


def orientation(image: Image.Image) -> int:
    """The EXIF orientation, or 1 (upright) where it is absent or broken."""
    try:
        value = image.getexif().get(Tag.Orientation)
    except Exception:
        return 1
    return int(value) if value is not None and value in range(1, 9) else 1


def _opened(data: bytes, kind: str) -> ImageFile.ImageFile:
    try:
        image = Image.open(io.BytesIO(data), formats=[kind])
    except UnidentifiedImageError as error:
        raise damaged(kind, "its header cannot be read") from error
    if image.width * image.height > declared_header(data).pixels:  # which is what the limits were checked on
        raise damaged(kind, "it declares two different sizes")
    return image


def _decoded(image: ImageFile.ImageFile) -> Image.Image:
    image.load()
    return image


def _load_jpeg(data: bytes, preprocessing: Preprocessing) -> Loaded:
    jpeg = Jpeg.read(data)
    image = _opened(with_end_marker(jpeg), "JPEG")
    width, height = image.size
    shrink = 1 if jpeg.lossless else preprocessing.draft_shrink(width, height)
    if shrink > 1:
        image.draft(None, (width // shrink, height // shrink))
    return Loaded(_decoded(image), (width, height), shrink)


def _load_png(data: bytes, bit_depth: int | None) -> Image.Image:
    data = without_damaged_notes(data)
    file = _opened(data, "PNG")
    if data[_PNG_DEPTH_BYTE] <= 8:
        rescale_colour_key(file)
        return _decoded(file)
    from oodgate.imaging import deep  # its codecs are slow to import, and seldom needed

    image = deep.read_png(data, bit_depth)
    if b"eXIf" in data:
        file.load()  # that chunk may follow the image data
    image.info = {name: value for name, value in file.info.items() if name != "transparency"}
    return image


def _load_tiff(data: bytes, bit_depth: int | None) -> Image.Image:
    tags = read_tags(data, [Tag.BitsPerSample, Tag.Compression])
    if tags.get(Tag.BitsPerSample, 1) <= 8 and tags.get(Tag.Compression, 1) in _PILLOWS_TIFF_COMPRESSIONS:
        try:
            file = _opened(data, "TIFF")
        except RefusalError:
            pass  # Pillow knows only the usual layouts
        else:
            return _decoded(file)
    from oodgate.imaging import deep

    return deep.read_tiff(data, bit_depth)
