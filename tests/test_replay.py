"""A threshold is tied to what serves it."""

import hashlib
import shutil
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from benchmarks.inputs import encoded, made_up_photo
from safetensors.torch import load_file, save_file

from helpers import FORMATS, TINY_BUNDLE, cpu_backend, folder_of, in_process_oodgate, oodgate, photo
from oodgate.bundle.reader import Bundle
from oodgate.bundle.writer import seal
from oodgate.engine import backends
from oodgate.engine.backends import Needs
from oodgate.engine.devices import CPU
from oodgate.engine.replay import PICTURES, Drift
from oodgate.engine.runtimes import openvino_cpu
from oodgate.engine.runtimes.openvino_cpu import OpenVinoRuntime
from oodgate.engine.selection import checked_engine
from oodgate.errors import ModelError, OodgateError
from oodgate.model.samples import sample_pixels
from oodgate.options import GateOptions
from oodgate.scoring import machine_check
from oodgate_detectors.methods import kernel

CALIBRATION = torch.randn(1000, generator=torch.Generator().manual_seed(0)).tolist()


def test_the_check_pictures_never_change():
    """Users' bundles hold their scores."""
    assert hashlib.sha256(b"".join(path.read_bytes() for path in PICTURES)).hexdigest()[:16] == "8bc873ee16d96c2a"


@pytest.mark.parametrize(
    ("expected", "errors", "harmless"),
    [
        ([0, 2], [0.08, -0.08], True),
        ([0, 2], [0.12, -0.12], False),
        ([0, 2], [0.06, 0.06], False),
        ([400, 2], [0.3, 0], True),
        ([400, 2], [2, 0], False),
        ([0, 2], [0, torch.nan], False),
    ],
)
def test_drift_is_judged_as_it_would_be_near_the_threshold(expected, errors, harmless):
    expected = torch.tensor(expected, dtype=torch.float32)
    assert Drift.between(expected + torch.tensor(errors), expected, CALIBRATION).harmless == harmless


@pytest.mark.parametrize("folder", sorted(FORMATS.iterdir()), ids=lambda folder: folder.name)
def test_a_runtime_that_moves_the_scores_gives_way_to_the_next(folder, monkeypatch, caplog):
    real_encode = OpenVinoRuntime.encode
    monkeypatch.setattr(OpenVinoRuntime, "encode", lambda self, images: real_encode(self, [i // 2 for i in images]))
    assert checked_engine(Bundle.open(folder / "bundle"), Needs(device=CPU)).backend.runtime.name == "eager"
    assert "moves the check pictures' scores" in caplog.text


@pytest.mark.parametrize(("is_faithful", "chosen"), [(True, "bf16"), (False, "fp32")])
def test_bf16_serves_only_where_the_threshold_holds_and_never_sets_one(monkeypatch, is_faithful, chosen):
    def encode(self, images):
        return real_encode(self, images if is_faithful or self.precision == "fp32" else [i // 2 for i in images])

    def compile_model(model, device, options):
        return real_compile(model, device, options | {"INFERENCE_PRECISION_HINT": "f32"})

    # So that this runs the same on every processor, bf16 is imitated by fp32 with or without a fault.
    real_encode, real_compile = OpenVinoRuntime.encode, openvino_cpu.core.compile_model
    monkeypatch.setattr(backends, "has_bf16", lambda: True)
    monkeypatch.setattr(OpenVinoRuntime, "encode", encode)
    monkeypatch.setattr(openvino_cpu, "core", SimpleNamespace(compile_model=compile_model))
    gate = checked_engine(Bundle.open(FORMATS / "2/bundle"), Needs(device=CPU, bf16=True))
    assert gate.backend.runtime.precision == chosen
    assert cpu_backend(gate.backend.classifier).runtime.precision == "fp32"


def test_the_default_bundle_serves_in_bf16_where_the_processor_has_it(default_server):
    precision = default_server.http.get("/info").json()["runtime"]["precision"]
    assert precision == ("bf16" if openvino_cpu.has_bf16() else "fp32")


def test_where_nothing_holds_the_service_stops_and_calibrating_here_mends_it(bundle, tmp_path):
    foreign = shutil.copytree(bundle, tmp_path / "foreign")
    scores = load_file(foreign / "calibration.safetensors")
    scores["auto/pictures"] *= 1.1  # as on a machine with other arithmetic
    save_file(scores, foreign / "calibration.safetensors")
    seal(foreign, Bundle.open(bundle).manifest)
    assert "Calibrate it on this machine" in oodgate("serve", "--port", 0, "--bundle", foreign, ok=False).stderr
    assert "Calibrate it on this machine" in in_process_oodgate("check", "--bundle", foreign, ok=False).stderr
    in_process_oodgate("calibrate", "--bundle", foreign, "--false-alarm-rate", 0.1, "--out", tmp_path / "other-rate")
    with pytest.raises(ModelError, match="does not hold on this machine"):
        checked_engine(Bundle.open(tmp_path / "other-rate"), Needs(device=CPU))

    images = folder_of(tmp_path / "images", map(photo, range(2000, 2070)))
    in_process_oodgate("calibrate", "--bundle", foreign, "--images", images, "--out", tmp_path / "here")
    fresh = folder_of(tmp_path / "fresh", map(photo, range(3000, 3020)))
    report = in_process_oodgate("check", "--bundle", tmp_path / "here", "--images", fresh, "--device", "cpu").stdout
    for finding in (
        "Runtime        openvino",
        "Pillow",
        "on 20 images",
        "0 decisions and 0 classes differ",
        "images a second",
    ):
        assert finding in report


def test_check_fails_where_the_users_images_disagree_though_the_pictures_do_not(tmp_path, monkeypatch):
    def wrong_on_dark_images(self, images):
        return real_encode(self, [255 - image if image.max() < 64 else image for image in images])

    real_encode = OpenVinoRuntime.encode
    monkeypatch.setattr(OpenVinoRuntime, "encode", wrong_on_dark_images)
    monkeypatch.setattr(machine_check, "_TIMING_SECONDS", 0.1)
    folder_of(tmp_path, [encoded(made_up_photo(seed, 64, 64).point(lambda level: level // 5)) for seed in range(5)])
    with pytest.raises(OodgateError, match="disagrees with plain torch"):
        list(machine_check.findings(GateOptions(TINY_BUNDLE, "cpu"), tmp_path))


def test_doubt_repeats_none_of_the_serving_detectors_work(teachable, monkeypatch):
    calls = mock.Mock(wraps=kernel._similarities)
    monkeypatch.setattr(kernel, "_similarities", calls)
    engine = checked_engine(Bundle.open(teachable), Needs(device=CPU))
    encoded = engine.backend.runtime.encode(list(sample_pixels(engine.backend.classifier.preprocessing, 2)))
    calls.reset_mock()
    assert engine.scorer(encoded).doubt.all()
    assert calls.call_count == 1
