"""Whether nvJPEG can use the GPU's JPEG engines. torchcodec silently falls back on software where it cannot."""

import ctypes
import logging
from pathlib import Path

import torchcodec

from oodgate.engine.cuda.host import can_load

_HARDWARE_BACKEND = 3  # NVJPEG_BACKEND_HARDWARE
_SUCCESS = 0

logger = logging.getLogger(__name__)


def has_jpeg_engine() -> bool:
    """Asks torchcodec's own copy of nvJPEG what torchcodec asks it, for the calling thread's GPU."""
    if not can_load("libnvcuvid.so.1"):
        logger.warning(
            "If this GPU has JPEG engines, they cannot be used without the driver's libnvcuvid.so.1. "
            "In a container, add `video` to NVIDIA_DRIVER_CAPABILITIES; otherwise install the driver's decode package."
        )
        return False
    nvjpeg = ctypes.CDLL(str(Path(torchcodec.__file__).with_name("libtorchcodec_image.so")))
    handle = ctypes.c_void_p()
    if nvjpeg.nvjpegCreateEx(_HARDWARE_BACKEND, None, None, 0, ctypes.byref(handle)) != _SUCCESS:
        return False
    nvjpeg.nvjpegDestroy(handle)
    return True
