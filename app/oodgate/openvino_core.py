"""OpenVINO, imported and set up in one place."""

import sys
from pathlib import Path
from typing import Any

# OpenVINO and NNCF report usage as soon as they are imported. Where this import fails, both use a stub instead.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
import openvino as openvino  # noqa: E402
import openvino.passes  # noqa: E402

core = openvino.Core()
core.set_property({"ENABLE_MMAP": False})  # a file replaced under a mapping would crash the engine
# The first read of a tensor sets up a C++ static and drops the GIL meanwhile. A second thread there would deadlock.
_ = openvino.Tensor(openvino.Type.u8, [1]).data


def save_model(model: Any, path: Path) -> None:
    try:
        openvino.save_model(model, path, compress_to_fp16=False)
    except RuntimeError as error:
        raise OSError(f"Cannot write {path}. Is the disk full?") from error
