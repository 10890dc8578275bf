"""Whether nvJPEG can use the GPU's JPEG engines. torchcodec silently falls back on software where it cannot."""

import ctypes
from pathlib import Path

import torchcodec

from oodgate.engine.devices import can_load

_HARDWARE_BACKEND = 3  # NVJPEG_BACKEND_HARDWARE
_SUCCESS = 0


def why_no_jpeg_engine() -> str | None:
    """Asks torchcodec's own copy of nvJPEG what torchcodec asks it, for the calling thread's GPU."""
    if not can_load("libnvcuvid.so.1"):
        return (
            "The driver's libnvcuvid.so.1 cannot be loaded. "
            "In a container, add `video` to NVIDIA_DRIVER_CAPABILITIES; otherwise install the driver's decode package."
        )
    nvjpeg = ctypes.CDLL(str(Path(torchcodec.__file__).with_name("libtorchcodec_image.so")))
    handle = ctypes.c_void_p()
    status = nvjpeg.nvjpegCreateEx(_HARDWARE_BACKEND, None, None, 0, ctypes.byref(handle))
    if status != _SUCCESS:
        return f"nvJPEG finds no JPEG engine on this GPU (status {status})."
    nvjpeg.nvjpegDestroy(handle)
    return None
