import contextlib
import re
import struct
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest
from benchmarks.inputs import encoded, gif_claiming, made_up_photo
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image

from helpers import run
from oodgate.api import forms, kserve
from oodgate.engine.decoders import Decoder
from oodgate.errors import RefusalError
from oodgate.imaging.decode import decode
from oodgate.imaging.header import Header, read_header
from oodgate.imaging.preprocessing import Preprocessing

SHAPE = Preprocessing(32, 32, 0.875, "center", "bicubic", (0.5,) * 3, (0.5,) * 3)
PHOTO = made_up_photo(1, 96, 64)
FILES = {kind: encoded(PHOTO, kind) for kind in ("JPEG", "PNG", "WEBP", "AVIF", "GIF", "BMP", "TIFF")}


def code_of(file):
    with pytest.raises(RefusalError) as refusal:  # noqa: PT012
        read_header(file)
        decode(file, SHAPE)
    return refusal.value.code


def png_claiming(width, height):
    header = b"IHDR" + struct.pack(">II", width, height) + FILES["PNG"][24:29]
    return FILES["PNG"][:12] + header + struct.pack(">I", zlib.crc32(header)) + FILES["PNG"][33:]


@st.composite
def damaged(draw, originals):
    file = bytearray(draw(st.sampled_from(originals)))
    for _ in range(draw(st.integers(1, 4))):
        start = draw(st.integers(0, min(len(file), 400)))
        file[start : start + draw(st.integers(0, 4))] = draw(st.binary(max_size=4))
    return bytes(file[: draw(st.sampled_from([None, None, 20, 200]))])


@pytest.mark.parametrize("kind", FILES)
@pytest.mark.parametrize("kept", [0.5, 0.9])
def test_truncated(kind, kept):
    assert code_of(FILES[kind][: int(kept * len(FILES[kind]))]) == "truncated_image"


def test_a_truncated_jpeg_is_kept_from_the_gpu_despite_its_thumbnail():
    file = encoded(PHOTO, comment=encoded(PHOTO.reduce(8)))
    assert (read_header(file[:-100]).plain_jpeg, code_of(file[:-100])) == (None, "truncated_image")


def test_a_truncated_heic(data):
    file = (data / "formats/camera/heic_IMG_5195.HEIC").read_bytes()
    assert code_of(file[: len(file) // 2]) == "truncated_image"


@pytest.mark.parametrize("kind", ["PPM", "TGA", "ICO", "PCX", "EPS", "PDF", "JPEG2000", "QOI"])
def test_other_formats_reach_no_decoder(kind):
    assert code_of(encoded(PHOTO, kind)) == "unsupported_format"


def test_other_refusals_name_their_cause():
    assert code_of(b"") == "empty_image"
    assert code_of(b"BMW service records, 2019 to 2024") == "unsupported_format"
    assert code_of(png_claiming(20_000, 20_000)) == code_of(png_claiming(1, 10**8)) == "too_many_pixels"
    assert code_of(b"\xff\xd8\xff\0" + bytes(2**25)) == "corrupt_image"
    assert code_of(encoded(Image.fromarray(np.full((9, 9), 300, np.float32)), "TIFF")) == "unsupported_format"


@settings(max_examples=1500)
@given(damaged(list(FILES.values())))
def test_a_damaged_file_gives_pixels_or_a_refusal(file):
    with contextlib.suppress(RefusalError):
        read_header(file, max_pixels=10**6)
        assert decode(file, SHAPE).shape == (32, 32, 3)


MULTIPART = b'--b\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\nxyz\r\n--b--\r\n'
TENSOR = b'{"inputs":[{"name":"image","datatype":"BYTES","shape":[1],"parameters":{"binary_data_size":7}}]}'


@settings(max_examples=1000)
@given(damaged([MULTIPART, b'{"image": "data:image/png;base64,eHl6"}', TENSOR + b"\3\0\0\0xyz"]))
def test_a_damaged_body_gives_images_or_a_refusal(body):
    for content_type in "multipart/form-data; boundary=b", "application/json":
        with contextlib.suppress(RefusalError):
            (upload,) = forms.one_image([body] if body else [], content_type, 4).images
            assert len(forms.from_base64(upload) if isinstance(upload, str) else upload) <= len(body)
    with contextlib.suppress(RefusalError):
        assert len(kserve._parse(body, str(len(TENSOR)), 4)[1].images) == 1


def patched(file, at, new):
    return file[:at] + new + file[at + len(new) :]


def tiff_with(**tags):
    entries = [struct.pack("<HHII", ExifTags.Base[name], 4, 1, value) for name, value in tags.items()]
    return b"II*\0\x08\0\0\0" + struct.pack("<H", len(tags)) + b"".join(entries) + bytes(4)


BOMBS = {
    "GIF": gif_claiming(30_000, 30_000),
    "GIF with a frame over its screen": gif_claiming(1, 30_000),
    "PNG": png_claiming(30_000, 30_000),
    "JPEG": patched(FILES["JPEG"], FILES["JPEG"].index(b"\xff\xc0") + 5, struct.pack(">HH", 30_000, 30_000)),
    "WEBP": patched(FILES["WEBP"], 26, struct.pack("<HH", 16_000, 16_000)),
    "AVIF": patched(FILES["AVIF"], FILES["AVIF"].index(b"ispe") + 8, struct.pack(">II", 16_000, 16_000)),
    "BMP": patched(FILES["BMP"], 18, struct.pack("<ii", 30_000, -30_000)),
    "TIFF": tiff_with(ImageWidth=30_000, ImageLength=30_000),
    "TIFF with huge tiles": tiff_with(ImageWidth=9, ImageLength=9, TileWidth=2**16, TileLength=2**16),
    "TIFF with many samples": tiff_with(ImageWidth=999, ImageLength=999, SamplesPerPixel=60_000),
}


@pytest.mark.parametrize("name", BOMBS)
def test_a_bomb_is_refused_before_any_decoder_sees_it(name, monkeypatch):
    monkeypatch.setattr(Image, "open", None)
    with pytest.raises(RefusalError, match="the limits are"):
        read_header(BOMBS[name])


@pytest.mark.parametrize("kind", FILES)
@pytest.mark.parametrize(
    "options", [{}, {"lossless": True}, {"exif": b"Exif\0\0II*\0\x08\0\0\0\0\0"}, {"big_tiff": True}]
)
def test_the_declared_size_is_the_real_one(kind, options):
    header = read_header(encoded(PHOTO, kind, **options))
    assert (header.width, header.height) == PHOTO.size


def test_a_decoder_that_reads_a_larger_size_than_the_limits_saw_is_stopped(monkeypatch):
    monkeypatch.setattr("oodgate.imaging.loading.declared_header", lambda _: Header(8, 8))
    with pytest.raises(RefusalError, match="two different sizes"):
        decode(FILES["PNG"], SHAPE)


def test_a_file_that_lies_about_its_size_or_its_needs_costs_its_decoder_little():
    second_header = png_claiming(10_000, 10_000)[8:33]
    entries = b"".join(struct.pack("<HHII", 40_000 + number, 7, 2**22, 8) for number in range(1000))  # 4 GB in all
    greedy_exif = b"II*\0\x08\0\0\0" + struct.pack("<H", 1000) + entries + bytes(2**22)
    with contextlib.closing(Decoder(SHAPE)) as decoder:
        assert decoder.decode(FILES["PNG"][:33] + second_header + FILES["PNG"][33:])[1] == PHOTO.size
        assert decoder.decode(encoded(PHOTO, "PNG", exif=greedy_exif))[1] == PHOTO.size
        status = Path(f"/proc/{decoder._process.pid}/status").read_text()
    assert int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) < 800_000


UNDER_A_CAP = """
import resource, sys
from oodgate.imaging.decode import decode
from oodgate.imaging.header import read_header
from oodgate.imaging.preprocessing import Preprocessing
file = open(sys.argv[1], "rb").read()
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + int(sys.argv[2]),) * 2)
read_header(file)
print(decode(file, Preprocessing(224, 224, 0.875, "center", "bicubic", (0.5,) * 3, (0.5,) * 3)).mean())
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("size", "mode", "kind", "megabytes"),
    [
        ((1, 20_000), "RGB", "PNG", 32),
        ((20_000, 1), "RGB", "PNG", 32),
        ((8160, 6144), "RGB", "JPEG", 48),
        ((16_000, 3500), "RGB", "JPEG", 48),
        ((4000, 4000), "RGBA", "PNG", 16 * 16 + 16),  # what the decode budget charges for it
    ],
)
def test_large_and_thin_images_fit_under_a_memory_cap(tmp_path, size, mode, kind, megabytes):
    Image.new(mode, size, "grey").save(tmp_path / "image", kind)
    assert float(run(sys.executable, "-c", UNDER_A_CAP, tmp_path / "image", megabytes * 10**6).stdout) == 128
