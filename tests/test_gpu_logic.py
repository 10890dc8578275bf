"""The GPU path's own logic, on a CPU: Triton's interpreter runs the kernel, and torchcodec's CPU decoder the JPEGs."""

import os
import sys

import pytest

from helpers import ROOT, run

pytest.importorskip("triton")


def test_under_tritons_interpreter():
    # The interpreter is chosen when Triton is imported, so it needs a process of its own.
    result = run(
        sys.executable, "-m", "pytest", "tests/interpreted.py", env=os.environ | {"TRITON_INTERPRET": "1"}, cwd=ROOT
    )
    assert "skipped" not in result.stdout


@pytest.mark.parametrize(("capability", "radius"), [(75, 1), (90, 2)])
def test_the_kernel_compiles_to_gpu_code(capability, radius):
    import triton
    from triton.backends.compiler import GPUTarget

    from oodgate.engine.cuda.resize import _resize

    constants = dict(zip(_resize.arg_names[2:], (14, 224, 224, 124, 116, 104, radius, 256), strict=True))
    signature = {"table": "*i64", "batch": "*u8"} | dict.fromkeys(constants, "constexpr")
    source = triton.compiler.ASTSource(_resize, signature, constants)
    assert triton.compile(source, GPUTarget("cuda", capability, 32)).asm["cubin"]
