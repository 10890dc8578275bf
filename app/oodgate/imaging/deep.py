"""PNG and TIFF files with more than 8 bits a sample, which Pillow reads in part or wrongly, as 8-bit images."""

import io
import logging

import imagecodecs
import numpy as np
import tifffile
from PIL import Image
from PIL.ExifTags import Base as Tag
from tifffile import COMPRESSION, PHOTOMETRIC

from oodgate.imaging.depth import Samples, is_widened, to_eight_bits, white_level
from oodgate.imaging.formats import truncated, unsupported

_TIFF_MODES: dict[int, str] = {
    PHOTOMETRIC.MINISWHITE: "L",
    PHOTOMETRIC.MINISBLACK: "L",
    PHOTOMETRIC.RGB: "RGB",
    PHOTOMETRIC.SEPARATED: "CMYK",
}
# tifffile would reach dozens of other codecs, JPEG XL's and JPEG 2000's among them.
_TIFF_COMPRESSIONS = {
    COMPRESSION[name] for name in ("NONE", "LZW", "PACKBITS", "DEFLATE", "ADOBE_DEFLATE", "ZSTD", "JPEG")
}
_PREMULTIPLIED, _ALPHA = 1, 2  # kinds of extra sample

logging.getLogger("tifffile").disabled = True  # callers cannot fill the log


def read_png(data: bytes, fitted_bits: int | None) -> Image.Image:
    samples = np.atleast_3d(imagecodecs.png_decode(data))
    mode = ("L", "LA", "RGB", "RGBA")[samples.shape[2] - 1]
    colours, alpha = np.split(samples, [len(mode.rstrip("A"))], axis=2)
    note = data.find(b"sBIT", 0, data.find(b"IDAT"))
    declared_bits = data[note + 4] if note > 0 else None
    # The standard says to scale the significant bits up to 16, but cameras often store them as they are.
    if declared_bits and (colours.max() >= 2**declared_bits or is_widened(colours)):
        declared_bits = 16
    return _image(mode, colours, alpha, white_level(colours, declared_bits=declared_bits, fitted_bits=fitted_bits))


def read_tiff(data: bytes, fitted_bits: int | None) -> Image.Image:
    """Its `info` has the colour profile, and its EXIF the orientation."""
    with tifffile.TiffFile(io.BytesIO(data)) as file:
        page = file.pages.first
        mode = _TIFF_MODES.get(page.photometric)
        if mode is None or page.dtype is None or page.dtype.kind == "c" or page.imagedepth > 1:
            colours_name = getattr(page.photometric, "name", page.photometric)
            raise unsupported(f"a TIFF of {colours_name} colour with {page.bitspersample}-bit {page.dtype} samples")
        if page.compression not in _TIFF_COMPRESSIONS:
            raise unsupported(f"a TIFF with {getattr(page.compression, 'name', page.compression)} compression")
        if max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=False))) > len(data):
            raise truncated("TIFF")
        planes, _, height, width, interleaved = page.shaped
        stored = page.asarray(maxworkers=1).reshape(planes, height, width, interleaved)
        samples = np.moveaxis(stored, 0, 2).reshape(height, width, -1)
        tags = {tag: page.tags.valueof(tag) for tag in (Tag.MaxSampleValue, Tag.Orientation, Tag.InterColorProfile)}

    colours, extras = np.split(samples, [len(mode)], axis=2)
    extra_kind = page.extrasamples[0] if page.extrasamples else _ALPHA
    has_alpha = extras.size > 0 and extra_kind in (_PREMULTIPLIED, _ALPHA) and mode != "CMYK"
    if has_alpha:
        mode += "a" if extra_kind == _PREMULTIPLIED else "A"
    declared_bits = _declared_bits(page.bitspersample, tags[Tag.MaxSampleValue])
    if page.photometric == PHOTOMETRIC.SEPARATED:
        declared_bits = declared_bits or 16  # little ink is a pale image, not a dark one
    white = white_level(colours, declared_bits=declared_bits, fitted_bits=fitted_bits)
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        colours = white - colours.astype(np.promote_types(colours.dtype, np.uint16), copy=False)
    image = _image(mode, colours, extras[..., : int(has_alpha)], white)
    image.info["icc_profile"] = tags[Tag.InterColorProfile]
    image.getexif()[Tag.Orientation] = int(tags[Tag.Orientation] or 1)
    return image.convert(mode.upper()) if mode.endswith("a") else image


def _declared_bits(bits_per_sample: int, max_sample_value: int | tuple[int, ...] | None) -> int | None:
    if bits_per_sample < 16:
        return bits_per_sample
    # Some writers put the image's own brightest value in this tag, which says nothing of the depth.
    highest = int(np.max(max_sample_value or 0))
    return highest.bit_length() if highest >= 255 and highest & (highest + 1) == 0 else None


def _image(mode: str, colours: Samples, alpha: Samples, white: float) -> Image.Image:
    levels = to_eight_bits(colours, white, plain_grey=mode == "L")
    if alpha.size:
        opaque = white if alpha.max() <= white else np.iinfo(np.uint16).max
        levels = np.concatenate([levels, to_eight_bits(alpha, opaque, plain_grey=False)], axis=2)
    return Image.frombytes(mode, levels.shape[1::-1], levels.data)
