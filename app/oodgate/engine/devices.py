"""Finding the device to run on, and saying why a GPU cannot be used."""

import logging
import platform
import warnings
from pathlib import Path

import torch

from oodgate.engine.cuda.host import can_load
from oodgate.engine.cuda.memory import is_out_of_memory
from oodgate.errors import ModelError

CPU = torch.device("cpu")
logger = logging.getLogger(__name__)


def resolve_device(name: str, form: str) -> torch.device:
    """The device for a `--device` value and a model's form, set up for the calling thread."""
    if name == "cpu" or (name == "auto" and form != "fp32"):
        return CPU
    if form != "fp32":
        raise ModelError(f"An {form} bundle runs on the CPU only, not on {name}.")
    device = torch.device("cuda", int(name.partition(":")[2] or 0))
    problem = _why_unusable(device)
    if problem is None:
        torch.backends.cudnn.allow_tf32 = False  # or what is called fp32 would be rounded to 10 bits
        return device
    if name != "auto":
        raise ModelError(f"The device {name} cannot be used. {problem}")
    if Path("/dev/nvidiactl").exists() or can_load("libcuda.so.1"):
        logger.warning("Running on the CPU, because this machine's GPU cannot be used. %s", problem)
    return CPU


def use_in_this_thread(device: torch.device) -> None:
    """Each new thread starts on GPU 0, where it would open a context and launch Triton's kernels."""
    if device.type == "cuda":
        torch.cuda.set_device(device)


def hardware_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"{platform.machine()} CPU with {torch.backends.cpu.get_cpu_capability()}"


def _why_unusable(device: torch.device) -> str | None:
    if torch.version.cuda is None:
        return "This build of torch has no CUDA. Install the usual one, or use the CUDA image."
    with warnings.catch_warnings(action="ignore"):  # torch warns of the same things, at greater length
        try:
            torch.cuda.init()
        except RuntimeError as error:
            return f"torch needs an NVIDIA driver for CUDA {torch.version.cuda}, and says: {_first_sentence(error)}"
        if device.index >= torch.cuda.device_count():
            return f"torch finds {torch.cuda.device_count()} CUDA GPUs."
        try:
            use_in_this_thread(device)
            torch.ones(1, device=device).item()  # a GPU that is too old is listed, and fails only at its first kernel
        except RuntimeError as error:
            if is_out_of_memory(error):
                return "Other programs have taken all of its memory."
            major, minor = torch.cuda.get_device_capability(device)
            return (
                f"The {hardware_name(device)} is sm_{major}{minor}. "
                f"torch is built for {', '.join(torch.cuda.get_arch_list())}, and says: {_first_sentence(error)}"
            )
    return None


def _first_sentence(error: Exception) -> str:
    return str(error).partition("\n")[0].partition(". ")[0].rstrip(".") + "."
