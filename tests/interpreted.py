"""The GPU path on its stand-in. Run by test_gpu_logic.py, with TRITON_INTERPRET=1."""

import contextlib
import functools
import io
import itertools
import queue
import re
import sys
from unittest import mock

import numpy as np
import pytest
import torch
from benchmarks.inputs import encoded, made_up_photo
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from PIL import Image, ImageEnhance

import stand_in_gpu
from helpers import TINY_BUNDLE, folder_of, in_process_oodgate, oodgate
from oodgate.bundle.reader import Bundle
from oodgate.engine import backends, replay, selection
from oodgate.engine.backends import Needs
from oodgate.engine.cuda import chroma, graphs, hardware, jpeg, resize
from oodgate.engine.devices import CPU
from oodgate.engine.pipeline import Pipeline
from oodgate.engine.runner import Runner
from oodgate.engine.task import Task
from oodgate.imaging.decode import decode
from oodgate.imaging.header import read_header
from oodgate.imaging.preprocessing import Preprocessing
from oodgate.model.classifier import Classifier
from oodgate.model.samples import relative_error
from oodgate.settings import DEFAULT_BUNDLE

TINY = Bundle.open(TINY_BUNDLE)
SERVING = Needs(device=CPU, serving=True)
HAS_JPEG_ENGINE, RATE = hardware.has_jpeg_engine, selection._rate
no_shrinking = functools.partial(settings, phases=[Phase.generate])  # it would take minutes in the interpreter


@pytest.fixture(autouse=True)
def card(monkeypatch):
    return stand_in_gpu.install(monkeypatch.setattr)


@pytest.fixture
def small_card(card):
    """Half of what is free holds eight images."""
    card.total, card.free, card.bytes_an_image = 4 * stand_in_gpu.GIB, 3 * stand_in_gpu.GIB, stand_in_gpu.GIB // 6
    return card


def on_the_gpu(files, preprocessing):
    return jpeg.JpegDecoder(preprocessing, CPU).decode([Task(None, file, read_header(file)) for file in files])


def names(backend):
    return backend.runtime.name, backend.runtime.precision, backend.jpeg_decoder


@no_shrinking(max_examples=15)
@given(
    sizes=st.lists(st.tuples(st.integers(1, 90), st.integers(1, 90)), min_size=1, max_size=3),
    crop_pct=st.sampled_from([0.875, 1.0]),
    crop_mode=st.sampled_from(["center", "squash", "border"]),
    interpolation=st.sampled_from(["bilinear", "bicubic"]),
)
def test_the_resize_matches_the_cpu_on_a_ragged_batch(sizes, crop_pct, crop_mode, interpolation):
    shape = Preprocessing(30, 36, crop_pct, crop_mode, interpolation, (0.2, 0.4, 0.6), (1, 1, 1))
    images = [made_up_photo(seed, *size) for seed, size in enumerate(sizes)]
    tensors = [torch.tensor(np.asarray(image)).permute(2, 0, 1) for image in images]
    tensors[0] = tensors[0].contiguous()  # planes and interleaved views in one batch
    expected = np.stack([decode(encoded(image, "PNG"), shape) for image in images])
    levels = resize.resize_and_crop(tensors, sizes, [1] * len(sizes), shape).numpy().astype(int) - expected
    assert abs(levels).max() <= 2
    assert abs(levels).mean() < 0.1
    assert abs(levels.mean()) < 0.05


@no_shrinking(max_examples=15)
@given(st.lists(st.tuples(st.integers(16, 200), st.integers(16, 200), st.integers(1, 2)), min_size=1, max_size=3))
def test_chroma_is_exactly_libjpegs_where_nothing_clips(layouts):
    pictures = [ImageEnhance.Contrast(made_up_photo(0, width, height)).enhance(0.4) for width, height, _ in layouts]
    cell_heights = [cell_height for *_, cell_height in layouts]  # which are also Pillow's numbers for 4:2:2 and 4:2:0
    files = [encoded(picture, subsampling=cell) for picture, cell in zip(pictures, cell_heights, strict=True)]
    repeated = stand_in_gpu.like_nvjpeg([torch.tensor(list(file), dtype=torch.uint8) for file in files], CPU)
    for file, before, after in zip(files, repeated, chroma.interpolate_chroma(repeated, cell_heights), strict=True):
        expected = torch.tensor(np.asarray(Image.open(io.BytesIO(file)))).permute(2, 0, 1)
        assert (before != expected).float().mean() > 0.1
        assert (after != expected).float().mean() < 0.001  # a few sums lie exactly between two levels


@pytest.mark.parametrize("subsampling", [0, 1, 2])
@pytest.mark.parametrize("size", [(203, 150), (301, 410), (750, 601)], ids=["half", "quarter", "eighth"])
def test_large_jpegs_are_reduced_as_on_the_cpu(size, subsampling):
    shape = Preprocessing(32, 32, 0.875, "center", "bicubic", (0.5,) * 3, (0.5,) * 3)
    file = encoded(ImageEnhance.Contrast(made_up_photo(0, *size)).enhance(0.6), subsampling=subsampling)
    assert abs(on_the_gpu([file], shape)[0].numpy().astype(int) - decode(file, shape)).mean() < 0.4


@pytest.fixture(scope="module")
def default_scores(default_model):
    bundle = Bundle.open(DEFAULT_BUNDLE)
    classifier = Classifier.from_bundle(bundle)
    scorer = selection.scorer_for(bundle, classifier, CPU)
    runtime = backends.OpenVinoRuntime(backends.cached_export(classifier), "fp32", 16)
    return bundle, lambda images: scorer(runtime.encode(images)).ood


def mosaic(photos):
    tiles = np.stack([photo.resize((256, 256)) for photo in photos * 3][:25]).reshape(5, 5, 256, 256, 3)
    return Image.fromarray(tiles.swapaxes(1, 2).reshape(1280, 1280, 3))


KINDS_OF_FILE = {  # how each is made from photos, and the most rms drift
    "4:2:0": (lambda photos: [encoded(photo, quality=90) for photo in photos], 0.02),
    "4:2:2": (lambda photos: [encoded(photo, quality=90, subsampling=1) for photo in photos], 0.02),
    "4:4:4": (lambda photos: [encoded(photo, quality=90, subsampling=0) for photo in photos], 0.02),
    "grey": (lambda photos: [encoded(photo.convert("L"), quality=90) for photo in photos], 0.02),
    "saturated": (lambda photos: [encoded(ImageEnhance.Color(p).enhance(1.5), quality=90) for p in photos], 0.1),
    "large": (lambda photos: [encoded(mosaic(photos[first:]), quality=90) for first in range(2)], 0.1),
}


@pytest.mark.parametrize("kind", KINDS_OF_FILE)
def test_one_file_gets_one_score(data, default_scores, monkeypatch, kind):
    (bundle, scores), (make, most_rms) = default_scores, KINDS_OF_FILE[kind]
    monkeypatch.setattr(resize, "BLOCK", 2**16)
    preprocessing, calibration = bundle.manifest.preprocessing, bundle.table.calibration("auto").scores
    paths = sorted((data / ("ood/flowers" if kind == "saturated" else "imagenet/test")).iterdir())[:12]
    files = make([Image.open(path).convert("RGB") for path in paths])
    expected = scores([torch.tensor(decode(file, preprocessing)) for file in files])
    drift = replay.Drift.between(scores(on_the_gpu(files, preprocessing)), expected, calibration)
    print(f"{kind}, {len(files)} files: {drift}")
    assert drift.rms < most_rms
    assert abs(drift.shift) < most_rms / 2


def test_the_overlapped_pipeline_matches_serial_results_and_spins_no_core(tmp_path, monkeypatch, card):
    gate = selection.checked_engine(TINY, SERVING)
    assert names(gate.backend) == ("cuda-graphs", "fp16", "nvjpeg")
    assert gate.backend.runtime.batch_sizes == [1, 8, 12]

    pictures = [made_up_photo(seed, 70 + seed, 80) for seed in range(40)]
    files = [encoded(picture, subsampling=seed % 3) for seed, picture in enumerate(pictures)]
    files[9] = encoded(pictures[9].convert("CMYK"))
    paths = sorted(folder_of(tmp_path, files).iterdir())
    resized = mock.Mock(wraps=jpeg.resize_and_crop)
    monkeypatch.setattr(jpeg, "resize_and_crop", resized)
    with Runner(gate.backend) as runner:
        rows = runner.run(paths, lambda _, features: list(zip(features.pooled, gate.scorer(features).ood, strict=True)))
        pooled, scores = map(torch.stack, zip(*rows, strict=True))
    expected = replay.plain_features(gate.backend.classifier, paths)
    assert relative_error(pooled, expected.pooled) < 0.01
    assert relative_error(pooled.roll(1, 0), expected.pooled) > 0.05
    plain_scores = selection.scorer_for(TINY, gate.backend.classifier, CPU)(expected).ood
    assert replay.Drift.between(scores, plain_scores, TINY.table.calibration("auto").scores).harmless
    batches = [len(call.args[0]) for call in resized.call_args_list]
    assert sum(batches) == 39
    assert max(batches) > 1
    assert card.spins == 0


def submitted(backend, files):
    """Gives the files to a pipeline together, and returns their names in the order that they finish in."""
    finished = queue.SimpleQueue()
    sink = mock.Mock(finished=lambda tasks, *_: [finished.put(task.ticket) for task in tasks])
    with contextlib.closing(Pipeline(backend, sink)) as pipeline:
        pipeline.submit(*(Task(name, file, read_header(file)) for name, file in files.items()))
        return [finished.get(timeout=60) for _ in files]


def test_a_rejected_file_costs_one_decoder_and_no_answer(card):
    backend = selection.checked_engine(TINY, Needs(device=CPU, images=1)).backend
    files = {seed: encoded(made_up_photo(seed, 70, 80), comment="poison" * (seed == 5)) for seed in range(12)}
    card.idle_decoders = card.decoders_made = 0
    assert sorted(submitted(backend, files)) == list(files)
    assert card.decoders_made == 1


def test_big_jpegs_hold_up_no_small_one(card):
    backend = selection.checked_engine(TINY, Needs(device=CPU, images=1)).backend
    big = encoded(Image.new("L", (2000, 1500)))
    card.decode_seconds = 0.3
    assert submitted(backend, {"big": big, "also big": big, "small": encoded(made_up_photo(0, 70, 80))})[0] == "small"


def test_the_faster_decoder_is_taken_and_check_gives_both_rates(card, monkeypatch):
    monkeypatch.setattr(selection, "_rate", RATE)
    card.decode_seconds = 1
    report = in_process_oodgate("check", "--bundle", TINY.path).stdout
    rates = dict(re.findall(r"with (\w+), the check pictures ran at (\d+)", report.replace(",0", "0")))
    assert "Pillow, on the CPU" in report
    assert int(rates["nvjpeg"]) < int(rates["pillow"])


def test_a_decoder_that_repeats_chroma_gives_way(bundle, monkeypatch, caplog):
    monkeypatch.setattr(jpeg, "interpolate_chroma", lambda images, _: images)
    backend = selection.checked_engine(Bundle.open(bundle), Needs(device=CPU, images=1)).backend
    assert names(backend) == ("eager", "fp32", "pillow")
    assert "with nvjpeg" in caplog.text
    assert "moves the check pictures' scores" in caplog.text


def test_a_fault_at_one_batch_size_is_found(monkeypatch):
    def compiled(backbone, **_):
        return lambda pixels: backbone(pixels.flip(2) if len(pixels) == 8 else pixels)

    monkeypatch.setattr(torch, "compile", compiled)
    assert names(selection.checked_engine(TINY, SERVING).backend) == ("eager", "fp32", "nvjpeg")


def test_a_failed_capture_leaves_no_search_on_and_keeps_nvjpeg(monkeypatch, caplog):
    def compiled(backbone, **_):
        return lambda pixels: backbone(pixels + 0 * pixels.max().item())

    monkeypatch.setattr(torch, "compile", compiled)
    assert names(selection.checked_engine(TINY, SERVING).backend) == ("eager", "fp32", "nvjpeg")
    assert "not permitted when stream is capturing" in caplog.text
    assert not torch.backends.cudnn.benchmark


def test_a_torchcodec_that_fails_to_import_costs_only_nvjpeg(monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "torchcodec.decoders", None)
    monkeypatch.delitem(sys.modules, jpeg.__name__)
    assert names(selection.checked_engine(TINY, Needs(device=CPU)).backend) == ("cuda-graphs", "fp16", "pillow")
    assert "torchcodec" in caplog.text


def test_nvjpeg_without_its_engines_is_named_as_such(monkeypatch, caplog):
    monkeypatch.setattr(hardware, "has_jpeg_engine", HAS_JPEG_ENGINE)
    monkeypatch.setattr(hardware, "can_load", lambda _: False)
    offered = next(backends.gpu_backends(Classifier.from_bundle(TINY), Needs(device=CPU)))
    assert [backend.jpeg_decoder for backend in offered] == ["nvjpeg-software", "pillow"]
    assert "add `video` to NVIDIA_DRIVER_CAPABILITIES" in caplog.text


@pytest.mark.skipif(torch.cuda.is_available(), reason="the answer depends on the GPU")
def test_torchcodecs_own_nvjpeg_answers_for_the_engines(monkeypatch):
    monkeypatch.setattr(hardware, "can_load", lambda _: True)
    assert HAS_JPEG_ENGINE() is False


@pytest.mark.parametrize(("images", "runtime"), [(1, "eager"), (10**6, "cuda-graphs")])
def test_commands_compile_one_batch_size_or_none(images, runtime):
    first = next(backends.gpu_backends(Classifier.from_bundle(TINY), Needs(device=CPU, images=images)))[0].runtime
    assert (first.name, first.batch_sizes) == (runtime, [12])


@pytest.mark.parametrize(
    ("needs", "runtime", "sizes"),
    [
        (SERVING, "cuda-graphs", [1, 8]),
        (Needs(device=CPU), "cuda-graphs", [8]),
        (Needs(device=CPU, images=1), "eager", [8]),
    ],
    ids=["serve", "check", "score"],
)
def test_a_small_card_gets_a_smaller_batch(small_card, needs, runtime, sizes):
    found = selection.checked_engine(TINY, needs).backend.runtime
    assert (found.name, found.batch_sizes) == (runtime, sizes)
    assert small_card.fraction == 1


def test_a_card_that_holds_no_image_is_named(small_card):
    small_card.bytes_an_image = 2 * stand_in_gpu.GIB
    assert "--device cpu" in in_process_oodgate("check", "--bundle", TINY.path, ok=False).output


def test_a_host_with_no_compiler_is_told_the_command_and_runs_plain_torch(monkeypatch, caplog):
    monkeypatch.setenv("PATH", "")
    assert names(selection.checked_engine(TINY, SERVING).backend) == ("eager", "fp32", "pillow")
    assert "sudo apt-get install build-essential" in caplog.text


def test_graphs_share_a_pool_and_leave_out_sizes_that_do_not_fit():
    calls = itertools.count()

    def doubled(rows):
        if len(rows) > 8 and next(calls) == 3:  # in the capture, after the warm-up
            raise torch.OutOfMemoryError
        return [2 * rows]

    graphed = graphs.Graphed(doubled, [torch.zeros(1, 3)], [1, 8, 32])
    results = [graphed(torch.full((count, 3), float(count)))[0] for count in (1, 5, 1)]
    assert [result.sum().item() for result in results] == [6, 150, 6]
    assert (graphed.sizes, len(graphed._pool)) == ([1, 8], 2)


def test_a_fit_on_a_small_card_records_how_it_was_calibrated_and_then_holds_on_a_cpu(tmp_path, small_card):
    images = folder_of(tmp_path / "images", [encoded(made_up_photo(seed, 70, 70)) for seed in range(60)])
    calibration = "--holdout", 0.5, "--false-alarm-rate", 0.2
    model = "--model", TINY.path / "model", "--input-size", 64, "--only", "epa"
    in_process_oodgate("fit", *model, "--images", images, *calibration, "--out", tmp_path / "out")
    record = Bundle.open(tmp_path / "out").manifest.calibrated_with
    assert (record.runtime, record.precision, record.jpeg_decoder) == ("cuda-graphs", "fp16", "nvjpeg")
    assert "Runtime        openvino" in oodgate("check", "--bundle", tmp_path / "out", "--device", "cpu").stdout
