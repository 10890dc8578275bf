"""Files from scanners, microscopes and industrial cameras give their twin's pixels, or a refusal that names them."""

import io
import struct
import zlib

import imagecodecs
import msgspec
import numpy as np
import pytest
import tifffile
from benchmarks.inputs import encoded, made_up_photo
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from oodgate.errors import RefusalError
from oodgate.imaging.decode import decode
from oodgate.imaging.header import read_header
from oodgate.imaging.preprocessing import Preprocessing

SHAPE = Preprocessing(32, 32, 1.0, "squash", "bilinear", (0.5,) * 3, (0.5,) * 3)
PHOTO = made_up_photo(1, 70, 50)
RGB, GREY = np.asarray(PHOTO), np.asarray(PHOTO.convert("L"))


def pixels(file, bit_depth=None):
    read_header(file)
    return decode(file, msgspec.structs.replace(SHAPE, bit_depth=bit_depth)).astype(int)


def distance(file, twin, bit_depth=None):
    return abs(pixels(file, bit_depth) - pixels(encoded(Image.fromarray(twin), "PNG"))).max()


def refusal(file, bit_depth=None):
    with pytest.raises(RefusalError) as raised:
        pixels(file, bit_depth)
    return f"{raised.value.code.status} {raised.value.message}"


def tiff(samples, **options):
    file = io.BytesIO()
    tifffile.imwrite(file, samples, **options)
    return file.getvalue()


def at_depth(levels, bits):
    return np.round(levels / 255 * (2**bits - 1)).astype(np.uint16)


def with_chunk(png, name, content, *, damaged=False):
    checksum = zlib.crc32(name + content) ^ damaged
    return png[:33] + struct.pack(">I", len(content)) + name + content + struct.pack(">I", checksum) + png[33:]


@settings(max_examples=200)
@given(
    photometric=st.sampled_from(["minisblack", "miniswhite", "rgb"]),
    dtype=st.sampled_from(["u1", "u2", "f2", "f4", "f8"]),
    byteorder=st.sampled_from("<>"),
    bigtiff=st.booleans(),
    planar=st.booleans(),
    tile=st.sampled_from([None, (16, 32)]),
    compression=st.sampled_from([None, "zlib", "lzw", "packbits", "zstd"]),
    turned=st.booleans(),
)
def test_any_layout_of_tiff(photometric, dtype, planar, turned, **layout):
    twin = RGB if photometric == "rgb" else GREY
    levels = np.rot90(twin) if turned else twin
    levels = 255 - levels if photometric == "miniswhite" else levels
    samples = (levels * {"u1": 1, "u2": 257.0}.get(dtype, 1 / 255)).astype(dtype)
    if planar and photometric == "rgb":
        samples, layout["planarconfig"] = np.moveaxis(samples, 2, 0), "separate"
    file = tiff(samples, photometric=photometric, extratags=[(274, "H", 1, 6 if turned else 1)], **layout)
    assert distance(file, twin) <= 1


@pytest.mark.parametrize(("kind", "scale"), [("unassalpha", 1), ("assocalpha", 0.6)])
def test_deep_alpha_is_laid_on_white(kind, scale):
    samples = np.dstack([at_depth(RGB * scale, 16), at_depth(np.full_like(GREY, 153), 16)])
    twin = (0.6 * RGB + 0.4 * 255).round().astype(np.uint8)
    assert distance(tiff(samples, photometric="rgb", extrasamples=[kind]), twin) <= 2


@pytest.mark.parametrize("twin", [GREY, RGB], ids=["grey", "colour"])
@pytest.mark.parametrize("bits", [10, 12, 14])
def test_a_declared_depth_is_honoured_and_an_undeclared_one_is_named(twin, bits):
    samples = at_depth(twin, bits)
    png, significant = imagecodecs.png_encode(samples), bytes([bits] * (twin.size // GREY.size))
    for file in (
        tiff(samples, extratags=[(281, "H", 1, 2**bits - 1)]),
        with_chunk(png, b"sBIT", significant),
        with_chunk(imagecodecs.png_encode(samples << 16 - bits), b"sBIT", significant),
    ):
        assert distance(file, twin) <= 1
        assert distance(file, twin, bit_depth=8) <= 1
    for file in png, tiff(samples), tiff(samples, extratags=[(281, "H", 1, int(samples.max()) - 2)]):
        assert f"415 No sample is above {samples.max()}, so this may be {bits}-bit data" in refusal(file)
        assert distance(file, twin, bit_depth=bits) <= 1
        assert pixels(file, bit_depth=16).max() < 64
        assert "outside 0 to 255" in refusal(file, bit_depth=8)


def test_packed_12_bit_tiff():
    first, second = at_depth(GREY, 12).reshape(-1, 2).T
    packed = np.stack([first >> 4, first << 4 | second >> 8, second], 1).astype(np.uint8).reshape(50, 105)
    file = io.BytesIO(tiff(packed))
    with tifffile.TiffFile(file) as opened:
        opened.pages.first.tags["BitsPerSample"].overwrite(12)
        opened.pages.first.tags["ImageWidth"].overwrite(70)
    assert distance(file.getvalue(), GREY) <= 1


@pytest.mark.parametrize("scale", [257, 256, 0])
def test_a_dark_image_that_was_plainly_widened_to_16_bits_is_taken_as_dark(scale):
    dark = GREY // 8 * bool(scale)
    assert distance(imagecodecs.png_encode(dark.astype(np.uint16) * scale), dark.astype(np.uint8)) <= 1


@pytest.mark.parametrize("name", [b"iCCP", b"tEXt", b"pHYs", b"prVt"])
def test_a_bad_checksum_on_an_ancillary_chunk_is_forgiven(name):
    assert distance(with_chunk(encoded(PHOTO, "PNG"), name, b"p\0\0junk and more", damaged=True), RGB) == 0


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_blocks": 2}], ids=str)
@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
def test_a_jpeg_may_lack_its_end_marker_and_nothing_more(mode, options):
    file = encoded(PHOTO.convert(mode), **options)
    assert (pixels(file[:-2]) == pixels(file)).all()
    assert (pixels(file[:-1]) == pixels(file)).all()
    for length in range(3, len(file) - 3):
        assert refusal(file[:length]).startswith("422 The JPEG file is truncated"), length


def test_a_large_lossless_jpeg():
    large = np.asarray(PHOTO.convert("L").resize((600, 400)))
    file = imagecodecs.jpeg8_encode(large, lossless=True)
    assert distance(file, large) == distance(file[:-2], large) == 0


@pytest.mark.parametrize(
    ("name", "file"),
    {
        "DNG": tiff(RGB, subfiletype=1, extratags=[(50706, "B", 4, (1, 4, 0, 0))]),
        "reduced preview": tiff(RGB, subfiletype=1),
        "12-bit JPEG": imagecodecs.jpeg8_encode(at_depth(GREY, 12), bitspersample=12),
        "JPEG-LS": imagecodecs.jpegls_encode(GREY),
        "JPEG XL": imagecodecs.jpegxl_encode(RGB),
        "JPEG 2000": encoded(PHOTO, "JPEG2000"),
        "CFA": tiff(at_depth(GREY, 16), photometric="cfa"),
        "complex64": tiff(GREY.astype(np.complex64)),
        "PDF": encoded(PHOTO, "PDF"),
        "SVG": b'<?xml version="1.0"?>\n<svg/>',
        "BMP compression": encoded(PHOTO, "BMP").replace(b"\x18\0\0\0\0\0", b"\x18\0\4\0\0\0", 1),
    }.items(),
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_intact_but_unsupported_is_named(name, file):
    message = refusal(file)
    assert message.startswith("415")
    assert name in message
