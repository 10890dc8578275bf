"""Every ordinary file gives the pixels of its clean, upright sRGB twin."""

import io
from unittest import mock

import numpy as np
import png
import pytest
import timm
from benchmarks.inputs import encoded, made_up_photo
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageCms, ImageOps, PngImagePlugin

from oodgate.imaging import resizing
from oodgate.imaging.decode import decode, decode_with_size
from oodgate.imaging.header import read_header
from oodgate.imaging.preprocessing import Preprocessing

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
USUAL = Preprocessing(224, 224, 0.875, "center", "bicubic", MEAN, STD)
SIXTEEN_BITS = Preprocessing(224, 224, 0.875, "center", "bicubic", MEAN, STD, bit_depth=16)
PHOTO = made_up_photo(1, 333, 251)
# What each orientation tag says has been done to the upright picture.
STORED = {
    2: np.fliplr,
    3: lambda a: np.rot90(a, 2),
    4: np.flipud,
    5: lambda a: a.swapaxes(0, 1),
    6: np.rot90,
    7: lambda a: np.rot90(a, 2).swapaxes(0, 1),
    8: lambda a: np.rot90(a, -1),
}


def by_timm(image, shape=USUAL):
    options = {name: getattr(shape, name) for name in ("interpolation", "crop_pct", "crop_mode", "mean")}
    transform = timm.data.create_transform((3, shape.height, shape.width), normalize=False, **options)
    return transform(image).permute(1, 2, 0).numpy()


def difference(file, twin, shape=USUAL):
    read_header(file)
    return np.abs(decode(file, shape).astype(int) - by_timm(twin, shape))


def exif(orientation):
    tags = Image.Exif()
    tags[ExifTags.Base.Orientation] = orientation
    return tags


def on_white(image):
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")


@given(
    size=st.tuples(st.integers(20, 400), st.integers(20, 400)),
    output=st.sampled_from([(64, 64), (96, 96), (48, 80)]),
    crop_pct=st.sampled_from([0.875, 0.95, 1.0, 1.15]),
    crop_mode=st.sampled_from(["center", "squash", "border"]),
    interpolation=st.sampled_from(["bilinear", "bicubic", "lanczos"]),
)
def test_preprocessing_is_timms(size, output, crop_pct, crop_mode, interpolation):
    shape = Preprocessing(*output, crop_pct, crop_mode, interpolation, MEAN, STD)
    assert difference(encoded(PHOTO.resize(size), "PNG"), PHOTO.resize(size), shape).max() <= 2


@settings(max_examples=300)
@given(
    size=st.tuples(st.integers(1, 400), st.integers(1, 400)),
    mode=st.sampled_from(["RGB", "L"]),
    crop_pct=st.sampled_from([0.875, 1.0, 1.15]),
    crop_mode=st.sampled_from(["center", "squash", "border"]),
    interpolation=st.sampled_from(["bilinear", "bicubic", "lanczos"]),
)
def test_processors_without_the_simd_resize_give_nearly_the_same_pixels(size, mode, crop_pct, crop_mode, interpolation):
    shape = Preprocessing(48, 64, crop_pct, crop_mode, interpolation, MEAN, STD)
    file = encoded(PHOTO.point(lambda level: 255 * (level > 127)).resize(size, 0).convert(mode), "PNG")
    with mock.patch.dict(resizing._SIMD_FILTERS, clear=True):
        by_pillow = decode(file, shape)
    assert np.abs(decode(file, shape).astype(int) - by_pillow).max() <= 2


def test_version_1_keeps_pillows_pixels_exactly():
    shape = Preprocessing(224, 224, 1.0, "squash", "bicubic", MEAN, STD, version=1)
    assert not difference(encoded(PHOTO, "PNG"), PHOTO, shape).any()


@settings(max_examples=150)
@given(
    kind_and_mode=st.sampled_from(
        [("PNG", mode) for mode in ("1", "L", "LA", "P", "RGB", "RGBA")]
        + [("TIFF", mode) for mode in ("1", "L", "LA", "P", "RGB", "RGBA", "CMYK")]
        + [("BMP", "P"), ("BMP", "RGB"), ("GIF", "P"), ("GIF", "L"), ("WEBP", "RGB"), ("WEBP", "RGBA")]
    ),
    size=st.tuples(st.integers(1, 300), st.integers(1, 300)).filter(lambda size: max(size) < 20 * min(size)),
)
def test_any_mode_size_and_lossless_format_matches_its_twin(kind_and_mode, size):
    kind, mode = kind_and_mode
    image = PHOTO.resize(size).convert(mode)
    if "A" in mode:
        image.putalpha(Image.linear_gradient("L").resize(size))
    assert difference(encoded(image, kind, lossless=True), on_white(image)).max() <= 3


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
@pytest.mark.parametrize("orientation", STORED)
def test_orientation_is_applied_once(kind, orientation):
    upright = PHOTO.reduce(2).resize(PHOTO.size)
    stored = Image.fromarray(STORED[orientation](np.asarray(upright)))
    file = encoded(stored, kind, exif=exif(orientation), lossless=True, **{"quality": 100} if kind != "TIFF" else {})
    assert difference(file, upright).mean() < (4 if kind in ("JPEG", "AVIF") else 0.01)
    assert (decode_with_size(file, USUAL)[1], read_header(file).plain_jpeg) == (PHOTO.size, None)


@pytest.mark.parametrize("orientation", [1, 3, 6, 7])
def test_a_large_jpeg_is_decoded_small_with_nearly_the_same_pixels(orientation):
    file = encoded(PHOTO.resize((3001, 2105)), exif=exif(orientation), quality=95)
    levels = difference(file, ImageOps.exif_transpose(Image.open(io.BytesIO(file))))
    assert levels.mean() < 1


@pytest.mark.parametrize(
    "options",
    [
        {"exif": b"Exif\0\0MM\0*\xff\xff\xff\xff"},
        {"exif": b"Exif\0\0junk"},
        {"exif": exif(99)},
        {"icc_profile": b"junk"},
    ],
)
def test_broken_metadata_and_trailing_bytes_are_ignored(options):
    assert (decode(encoded(PHOTO, **options) + b"trailing" * 99, USUAL) == decode(encoded(PHOTO), USUAL)).all()


@pytest.mark.parametrize("kind", ["GIF", "PNG", "WEBP", "TIFF", "MPO"])
def test_the_first_frame_is_used(kind):
    first = PHOTO.convert("L").reduce(4).convert("RGB")
    file = encoded(first, kind, save_all=True, append_images=[ImageOps.invert(first)], lossless=True)
    assert difference(file, first).mean() < 6


@pytest.mark.parametrize(("kind", "dtype", "white"), [("PNG", "<u2", 65535), ("TIFF", ">u2", 65535), ("TIFF", "f4", 1)])
def test_deep_samples_are_scaled(kind, dtype, white):
    grey = PHOTO.convert("L")
    deep = Image.fromarray((np.asarray(grey) / 255 * white).astype(dtype))
    assert difference(encoded(deep, kind), grey.convert("RGB")).max() <= 1


def test_a_png_with_a_long_editing_history():
    notes = PngImagePlugin.PngInfo()
    notes.add_itxt("XML:com.adobe.xmp", "<rdf:li>xmp.did</rdf:li>" * 100_000, zip=True)
    assert difference(encoded(PHOTO, "PNG", pnginfo=notes), PHOTO).max() <= 2


SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def with_luma_sampling(factors):
    file = encoded(PHOTO)
    at = file.index(b"\xff\xc0") + 11
    return file[:at] + bytes([factors]) + file[at + 1 :]


@pytest.mark.parametrize(
    ("file", "subsampling"),
    [
        (encoded(PHOTO, icc_profile=SRGB), "4:2:0"),
        (encoded(PHOTO, subsampling=1, comment=encoded(PHOTO, progressive=True)), "4:2:2"),
        (encoded(PHOTO, subsampling=0), "4:4:4"),
        (encoded(PHOTO.convert("L")), "4:4:4"),
        (encoded(PHOTO, progressive=True), None),
        (with_luma_sampling(0x41), None),
        (with_luma_sampling(0x12), None),
        (encoded(PHOTO).replace(b"\xff\xc0", b"\xff\xc9"), None),  # arithmetic coding
        (encoded(PHOTO.resize((20_000, 16))), None),
        (encoded(PHOTO.convert("CMYK")), None),
        (encoded(PHOTO, keep_rgb=True), None),
        (encoded(PHOTO, "PNG"), None),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_only_jpegs_that_need_no_care_may_go_to_the_gpu(file, subsampling):
    assert read_header(file).plain_jpeg == subsampling


def test_pngsuite_matches_an_independent_decoder(data):
    files = sorted((data / "formats/pngsuite").iterdir())
    assert len(files) > 150
    for path in files:
        reader = png.Reader(bytes=path.read_bytes())
        reader.preamble()
        reader.sbit = None  # viewers show the stored samples
        width, height, rows, info = reader.asRGBA()
        rgba = np.array(list(rows)).reshape(height, width, 4) / (2 ** info["bitdepth"] - 1)
        twin = Image.fromarray((255 * (rgba[..., :3] * rgba[..., 3:] + 1 - rgba[..., 3:])).round().astype(np.uint8))
        assert difference(path.read_bytes(), twin).max() <= 3, path.name


def test_real_files_match_their_twins(data):
    files = [path for path in (data / "formats").glob("*/*") if path.parent.name != "pngsuite"]
    assert len(files) > 50
    for path in files:
        with Image.open(path) as file:
            twin, profile = ImageOps.exif_transpose(file), file.info.get("icc_profile")
        if twin.mode.startswith("I;16"):  # these are dark, so their depth has to be stated
            twin = Image.fromarray((np.asarray(twin) / 257).round().astype(np.uint8))
        if profile:
            output = "RGBA" if twin.mode == "RGBA" else "RGB"
            twin = ImageCms.profileToProfile(
                twin, io.BytesIO(profile), ImageCms.createProfile("sRGB"), outputMode=output
            )
        twin = twin.convert("RGB") if twin.mode == "LAB" else on_white(twin)
        assert difference(path.read_bytes(), twin, SIXTEEN_BITS).mean() < 1.2, path.name


def test_a_colour_profile_changes_the_pixels(data):
    file = (data / "formats/wide-gamut/rgb-to-gbr-test.jpg").read_bytes()
    assert difference(file, Image.open(io.BytesIO(file)).convert("RGB")).max() > 100
    assert not read_header(file).plain_jpeg
