"""Run by test_gpu_logic.py with TRITON_INTERPRET=1."""

import functools

import numpy as np
import pytest
import timm
import torch
from benchmarks.inputs import encoded, made_up_photo
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from helpers import folder_of
from oodgate.engine.cuda import jpeg, runtime
from oodgate.engine.cuda.resize import resize_and_crop
from oodgate.engine.runtimes.choice import CPU
from oodgate.engine.runtimes.eager import EagerRuntime
from oodgate.imaging.decode import decode
from oodgate.imaging.preprocessing import Preprocessing
from oodgate.model.classifier import Classifier
from oodgate.model.samples import relative_error
from oodgate.offline.runner import running
from oodgate_detectors.methods.energy import Energy


# Shrinking a failure would take minutes in the interpreter.
@settings(max_examples=15, phases=[Phase.generate])
@given(
    sizes=st.lists(st.tuples(st.integers(1, 90), st.integers(1, 90)), min_size=1, max_size=3),
    crop_pct=st.sampled_from([0.875, 1.0]),
    crop_mode=st.sampled_from(["center", "squash", "border"]),
    interpolation=st.sampled_from(["bilinear", "bicubic"]),
)
def test_the_kernel_matches_the_cpu_on_a_ragged_batch(sizes, crop_pct, crop_mode, interpolation):
    shape = Preprocessing(30, 36, crop_pct, crop_mode, interpolation, (0.2, 0.4, 0.6), (1, 1, 1))
    images = [made_up_photo(seed, *size) for seed, size in enumerate(sizes)]
    tensors = [torch.tensor(np.asarray(image)).permute(2, 0, 1) for image in images]
    tensors[0] = tensors[0].contiguous()  # planes and interleaved views in one batch
    expected = np.stack([decode(encoded(image, "PNG"), shape) for image in images])
    levels = resize_and_crop(tensors, shape, block=1024).numpy().astype(int) - expected
    # Pillow takes tall images down before across, which rounds and clips differently, but with no bias.
    assert abs(levels).max() <= 4
    assert abs(levels).mean() < 0.3
    assert abs(levels.mean()) < 0.05


class CpuStream(torch.Stream):
    def wait_stream(self, _other):
        """A CPU has no events, and its work is done by the time that a call returns."""


def replayed_by_hand(forward, pixels, _stream):
    """As a CUDA graph behaves: every replay reads the same input, and overwrites the same outputs."""
    outputs = forward(pixels)
    return runtime.Graph(pixels, lambda: torch._foreach_copy_(list(outputs), list(forward(pixels))), outputs)


@pytest.fixture
def classifier(tmp_path):
    torch.manual_seed(0)
    torch.save(timm.create_model("test_resnet").state_dict(), tmp_path / "weights.pt")
    return Classifier.load("test_resnet", tmp_path / "weights.pt", input_size=32)


def test_the_overlapped_pipeline_matches_serial_results(tmp_path, monkeypatch, classifier):
    real_decode, calls = jpeg.decode_jpeg, []

    def like_nvjpeg(files, device):
        calls.append(len(files))
        if any(b"poison" in file.numpy().tobytes() for file in files):
            raise RuntimeError("nvjpegDecodeBatched failed")
        return real_decode(files, device=device)

    monkeypatch.setattr(jpeg, "decode_jpeg", like_nvjpeg)
    monkeypatch.setattr(jpeg, "resize_and_crop", functools.partial(resize_and_crop, block=1024))
    monkeypatch.setattr(runtime, "DECODE_THREADS", 1)  # the interpreter is not thread-safe
    monkeypatch.setattr(torch, "Stream", CpuStream)
    monkeypatch.setattr(runtime, "capture", replayed_by_hand)
    monkeypatch.setattr(torch, "compile", functools.partial(torch.compile, backend="aot_eager", fullgraph=True))
    graphed = runtime.CudaGraphRuntime(classifier, Energy(), CPU, batch_size=12)
    assert graphed.batch_decoders

    pictures = [made_up_photo(seed, 40 + seed, 50) for seed in range(30)]
    files = [encoded(picture, subsampling=0) for picture in pictures]
    files[4], files[9] = encoded(pictures[4], comment="poison"), encoded(pictures[9].convert("CMYK"))
    paths = sorted(folder_of(tmp_path / "images", files).iterdir())
    with running(graphed) as runner:
        rows = [row for _, row in runner.files(paths, lambda _, outputs: list(outputs.pooled), "")]
    serial = EagerRuntime(classifier, Energy(), CPU, 1)
    expected = torch.cat([serial.run([torch.tensor(decode(file, classifier.preprocessing))]).pooled for file in files])
    assert relative_error(torch.stack(rows), expected) < 0.01
    assert relative_error(torch.stack(rows).roll(1, 0), expected) > 0.05
    assert max(calls) > 1
