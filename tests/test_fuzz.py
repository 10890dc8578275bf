"""Damaged and crafted files for each reader of our own. Set FUZZ_ROUNDS to search for longer."""

import contextlib
import io
import os
import pickle
import random
import struct
import tracemalloc

import msgspec
import numpy as np
import pytest
import tifffile
import torch
from benchmarks.inputs import encoded, made_up_photo

from helpers import error_of, tiny_photo
from oodgate.datasets.image_sets import ImageSet
from oodgate.errors import OodgateError, RefusalError
from oodgate.imaging.header import Header, read_header
from oodgate.model.checkpoint import Checkpoint
from oodgate.model.classifier import Classifier, ModelSource
from oodgate.model.labels_file import read_labels

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 300))
EXTREMES = b"\xff" * 8, b"\xff" * 4, b"\0\0\0\x80", b"\x7f\xff\xff\xff", bytes(4), b"\x09\0", b"\x10\0", b"\x11\0"
WORDS = (
    b"[" * 3000,
    b'{"0":' * 3000,
    b"9" * 5000,
    b"," * 3000,
    b'"',
    b"\n",
    b"\0",
    b"\r",
    "\u00b2".encode(),
    b"1e999",
    b"-1",
)


def mutants(sample, pieces):
    rng = random.Random(0)
    for _ in range(ROUNDS):
        data = bytearray(sample)
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(min(len(data), rng.choice([64, 256, len(data)])))
            piece = rng.choice([rng.choice(pieces), rng.randbytes(1)])
            data[at : at + rng.choice([len(piece), len(piece), 0])] = piece
        yield bytes(data[: rng.choice([None, None, None, rng.randrange(len(data))])])


@contextlib.contextmanager
def little_memory():
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < 100e6
    finally:
        tracemalloc.stop()


def saved(content, **options):
    torch.save(content, file := io.BytesIO(), **options)
    return file.getvalue()


def tiff(pixels, **options):
    tifffile.imwrite(file := io.BytesIO(), pixels, **options)
    return file.getvalue()


PICTURE = made_up_photo(0, 24, 16)
IMAGES = {kind: encoded(PICTURE, kind) for kind in ("JPEG", "PNG", "GIF", "BMP", "WEBP", "AVIF", "TIFF")}
IMAGES["BigTIFF"] = tiff(np.asarray(PICTURE), bigtiff=True, tile=(16, 16))


@pytest.mark.parametrize("kind", IMAGES)
def test_a_header_is_refused_or_can_be_sent_to_the_engine(kind):
    for data in mutants(IMAGES[kind], EXTREMES):
        with contextlib.suppress(RefusalError):
            header = read_header(data)
            assert msgspec.msgpack.decode(msgspec.msgpack.encode(header), type=Header) == header
            assert min(header.width, header.height, header.decode_bytes, header.sample_bytes + 1) > 0


def test_a_header_with_negative_sizes_fails_alone(app):
    tags = (256, 4, 100), (257, 4, 100), (258, 4, 2**32 - 1), (277, 9, 2**31)
    entries = b"".join(struct.pack("<HHII", tag, kind, 1, value) for tag, kind, value in tags)
    crafted = b"II" + struct.pack("<HIH", 42, 8, len(tags)) + entries + bytes(4)
    good, bad = app.post("/predict/batch", files=[("file", tiny_photo(1001)), ("file", crafted)]).json()["results"]
    assert good["decision"] == "accept"
    assert bad["error"]["code"] == "too_many_pixels"


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("compression", ["jpegxl", "jpeg2000", "lzma", "png", "lerc"])
def test_a_tiff_reaches_only_the_documented_codecs(app, compression, dtype):
    file = tiff(np.asarray(PICTURE).astype(dtype) * (np.iinfo(dtype).max // 255), compression=compression)
    assert error_of(app.post("/predict", content=file)) == (415, "unsupported_format")


@pytest.mark.parametrize(
    ("name", "sample"),
    [
        ("labels.txt", b"0: cat\n1: dog\n2: bird\n"),
        ("labels.csv", b"id,name\n0,cat\n1,dog\n"),
        ("labels.json", b'{"id2label": {"0": ["n1", "cat"], "1": ["n2", "dog"]}}'),
        ("list.csv", b"path,label,group\na.jpg,cat,1\na.jpg,cat,2\n"),
    ],
)
def test_a_text_file_is_read_or_refused_with_a_message(tmp_path, name, sample):
    (tmp_path / "a.jpg").touch()
    read = ImageSet.read if name == "list.csv" else read_labels
    with little_memory():
        for data in mutants(sample, WORDS):
            (tmp_path / name).write_bytes(data)
            with contextlib.suppress(OodgateError):
                read(tmp_path / name)


@pytest.mark.parametrize("as_archive", [True, False])
def test_a_checkpoint_is_read_or_refused_with_a_message(tmp_path, as_archive):
    content = {"args": {"mean": (0.5, 0.5, 0.5), "best": np.float64(1)}, "model": {"fc.weight": torch.ones(2, 3)}}
    with little_memory():
        for data in mutants(saved(content, _use_new_zipfile_serialization=as_archive), EXTREMES):
            (tmp_path / "weights.pth").write_bytes(data)
            with contextlib.suppress(OodgateError):
                Checkpoint.read(tmp_path / "weights.pth").setting("mean", "best")


def doubled(wrap, times=60):
    value = 0
    for _ in range(times):
        value = wrap([value] * 30)
    return value


@pytest.mark.parametrize(
    "content",
    [
        {"args": {"mean": doubled(list), "class_names": doubled(tuple)}},
        {"fc.weight": torch.zeros(1).expand(10**6, 10**6), "fc.bias": torch.zeros(1).expand(10**6)},
        {"layer1.999999999.conv1.weight": torch.zeros(1), "fc.weight": torch.zeros(2, 96)},
    ],
    ids=["nested", "one value repeated", "a billion blocks"],
)
def test_a_tiny_checkpoint_that_stands_for_a_huge_one_is_refused(tmp_path, content):
    torch.save(content, tmp_path / "weights.pth")
    with little_memory(), pytest.raises(OodgateError):
        Classifier.load_each(ModelSource("test_resnet", tmp_path / "weights.pth"))


def test_loading_a_checkpoint_writes_nothing(tmp_path):
    class PatchWriter(pickle.Pickler):
        def persistent_id(self, value):
            return ("module", torch.nn.Linear, str(tmp_path / "planted"), "other source") if value == "here" else None

    with (tmp_path / "weights.pth").open("wb") as file:
        for preamble in torch.serialization.MAGIC_NUMBER, torch.serialization.PROTOCOL_VERSION, {}:
            pickle.dump(preamble, file)
        PatchWriter(file).dump({"model": "here"})
        pickle.dump([], file)
    assert Checkpoint.read(tmp_path / "weights.pth").tensors == {}
    assert list(tmp_path.iterdir()) == [tmp_path / "weights.pth"]
