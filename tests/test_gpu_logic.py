"""The GPU path's own logic, on a CPU."""

import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import torch

from helpers import FORMATS, ROOT, TINY_BUNDLE, oodgate, program, run
from oodgate.bundle.reader import Bundle
from oodgate.engine import devices
from oodgate.engine.backends import Backend
from oodgate.engine.cuda import host
from oodgate.engine.pipeline import Pipeline
from oodgate.errors import ModelError
from oodgate.model.classifier import Classifier
from oodgate.model.samples import sample_pixels

triton = pytest.importorskip("triton")


@pytest.mark.slow
def test_on_the_stand_in():
    # The interpreter is chosen when Triton is imported, so it needs processes of its own. Each uses one core.
    def run_half(names):
        env = os.environ | {"TRITON_INTERPRET": "1", "OMP_WAIT_POLICY": "passive"}
        run(sys.executable, "-m", "pytest", "tests/interpreted.py", "-k", names, env=env, cwd=ROOT)

    half = "one_score or repeats_chroma"
    with ThreadPoolExecutor() as pool:
        list(pool.map(run_half, [half, f"not ({half})"]))


@pytest.mark.slow
@pytest.mark.parametrize(("capability", "radius"), [(75, 1), (90, 2)])
def test_the_kernels_compile_to_gpu_code(capability, radius):
    from triton.backends.compiler import GPUTarget

    from oodgate.engine.cuda import chroma, resize

    for kernel, pointers, values in (
        (resize._resize, ("*i64", "*u8"), (14, 224, 224, 124, 116, 104, radius, resize.BLOCK)),
        (chroma._recover, ("*i64", "*i8"), (6, chroma.BLOCK)),
        (chroma._interpolate, ("*i64", "*i8"), (6, chroma.BLOCK)),
    ):
        constants = dict(zip(kernel.arg_names[2:], values, strict=True))
        signature = dict(zip(kernel.arg_names, pointers, strict=False)) | dict.fromkeys(constants, "constexpr")
        source = triton.compiler.ASTSource(kernel, signature, constants)
        assert triton.compile(source, GPUTarget("cuda", capability, 32)).asm["cubin"]


@pytest.mark.slow
def test_the_backbone_compiles_as_one_graph():
    classifier = Classifier.from_bundle(Bundle.open(TINY_BUNDLE))
    pixels = sample_pixels(classifier.preprocessing, 3)
    compiled = torch.compile(classifier.backbone, backend="aot_eager", fullgraph=True)
    torch.testing.assert_close(compiled(pixels), classifier.backbone(pixels))


def test_every_thread_of_the_pipeline_chooses_its_gpu(monkeypatch):
    chosen = {}
    monkeypatch.setattr(torch.cuda, "set_device", lambda device: chosen.update({threading.current_thread(): device}))
    runtime = mock.Mock(device=torch.device("cuda:1"), batch_size=1, lanes=2, torch_threads=torch.get_num_threads())
    classifier = mock.Mock(preprocessing=Bundle.open(TINY_BUNDLE).manifest.preprocessing)
    Pipeline(Backend(classifier, runtime, "nvjpeg", mock.Mock), mock.Mock(), decoders=1).close()
    assert list(chosen.values()) == [runtime.device] * 9


@pytest.mark.slow
def test_a_driver_that_is_too_old_is_named(tmp_path):
    source = "int cuInit(int flags) { return 0; } int cuDriverGetVersion(int *version) { *version = 12020; return 0; }"
    run(program("gcc"), "-shared", "-fPIC", "-x", "c", "-", "-o", tmp_path / "libcuda.so.1", input=source)
    env = os.environ | {"LD_LIBRARY_PATH": str(tmp_path)}
    result = oodgate("score", "--bundle", TINY_BUNDLE, FORMATS / "1/image.png", env=env)
    assert "Running on the CPU" in result.stderr
    assert "driver on your system is too old (found version 12020)" in result.stderr


@pytest.mark.slow
def test_the_driver_is_told_to_sleep_in_its_waits(tmp_path):
    source = (
        '#include <stdio.h>\nint cuDevicePrimaryCtxSetFlags_v2(int gpu, int flags) { printf("%d %d", gpu, flags); }'
    )
    run(program("gcc"), "-shared", "-fPIC", "-x", "c", "-", "-o", tmp_path / "libcuda.so.1", input=source)
    script = "import torch, oodgate.engine.cuda.host as host; host.sleep_while_waiting(torch.device('cuda:1'))"
    assert run(sys.executable, "-c", script, env=os.environ | {"LD_LIBRARY_PATH": str(tmp_path)}).stdout == "1 4"


def test_missing_python_headers_are_named_with_the_command_that_adds_them(monkeypatch, tmp_path):
    program("gcc")
    assert host.why_triton_cannot_build() is None
    monkeypatch.setattr(host.sysconfig, "get_path", lambda _: tmp_path)
    monkeypatch.setattr(sys, "base_prefix", "/usr")
    assert f"python3.{sys.version_info.minor}-dev" in host.why_triton_cannot_build()


@pytest.fixture
def one_gpu(monkeypatch):
    answers = {"init": None, "device_count": 1, "set_device": None, "get_device_capability": (7, 0)}
    for name, answer in (answers | {"get_device_name": "Tesla V100", "get_arch_list": ["sm_75", "sm_90"]}).items():
        monkeypatch.setattr(torch.cuda, name, mock.Mock(return_value=answer))
    monkeypatch.setattr(devices, "can_load", lambda _: True)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    monkeypatch.setattr(torch, "ones", mock.Mock())


def test_a_gpu_that_is_too_old_is_named(one_gpu, caplog):
    torch.ones.side_effect = RuntimeError("CUDA error: no kernel image is available for execution on the device")
    assert devices.resolve_device("auto", "fp32") == devices.CPU
    assert "The Tesla V100 is sm_70. torch is built for sm_75, sm_90" in caplog.text
    with pytest.raises(ModelError, match="no kernel image"):
        devices.resolve_device("cuda", "fp32")


def test_fp32_on_a_gpu_is_not_tf32(one_gpu):
    assert devices.resolve_device("auto", "fp32") == torch.device("cuda:0")
    assert not torch.backends.cudnn.allow_tf32
