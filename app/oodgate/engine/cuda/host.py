"""What the GPU path needs of the machine around the GPU."""

import ctypes
import os
import shutil
import subprocess
import sys
import sysconfig

import torch

_SLEEP_IN_WAITS = 4  # CU_CTX_SCHED_BLOCKING_SYNC


def can_load(library: str) -> bool:
    try:
        ctypes.CDLL(library)
    except OSError:
        return False
    return True


def sleep_while_waiting(device: torch.device) -> None:
    """Stops each wait for the GPU from spinning a core. This reaches the waits inside torch and nvJPEG too."""
    ctypes.CDLL("libcuda.so.1").cuDevicePrimaryCtxSetFlags_v2(device.index, _SLEEP_IN_WAITS)


def why_triton_cannot_build() -> str | None:
    """Triton builds a C module when it first runs. Returns what is missing for that, and the command that adds it."""
    compiler = shutil.which(os.environ.get("CC", "gcc")) or shutil.which("clang")
    if compiler is None:
        return f"Triton needs a C compiler. Run: {_install_command()}"
    trial = [compiler, "-fsyntax-only", f"-I{sysconfig.get_path('include')}", "-x", "c", "-"]
    if subprocess.run(trial, input=b"#include <Python.h>", capture_output=True).returncode:
        return f"Triton needs the headers of Python and of the C library. Run: {_install_command()}"
    return None


def _install_command() -> str:
    python = f"python3.{sys.version_info.minor}"
    # Conda, pyenv and Docker's Python bring their own headers, and the system may have no package of that name.
    is_systems_own = sys.base_prefix == "/usr"
    if shutil.which("dnf"):
        return "sudo dnf install gcc gcc-c++" + (f" {python}-devel" if is_systems_own else "")
    return "sudo apt-get install build-essential" + (f" {python}-dev" if is_systems_own else "")
