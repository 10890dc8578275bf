import contextlib
import struct
import sys
import zlib

import numpy as np
import pytest
from benchmarks.inputs import encoded, made_up_photo
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from helpers import run
from oodgate.api import forms, kserve
from oodgate.errors import RefusalError
from oodgate.imaging.decode import decode
from oodgate.imaging.header import read_header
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


def test_a_truncated_jpeg_is_caught_before_any_decoder_despite_its_thumbnail():
    file = encoded(PHOTO, comment=encoded(PHOTO.reduce(8)))
    with pytest.raises(RefusalError, match="truncated"):
        read_header(file[:-100])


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
            (upload,) = forms.one_image(body, content_type, 4)
            assert len(forms.from_base64(upload) if isinstance(upload, str) else upload) <= len(body)
    with contextlib.suppress(RefusalError):
        assert len(kserve._parse(body, str(len(TENSOR)), 4)[1]) == 1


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


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's memory cap")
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
