"""The fastest runtime that gives torch's answers."""

import functools
import logging
from typing import Any

import torch
from safetensors import safe_open

from oodgate.bundle.manifest import DETECTORS, INT8_MODEL
from oodgate.bundle.reader import Bundle
from oodgate.engine.runtimes.base import Runtime
from oodgate.engine.runtimes.cpu import OpenVinoRuntime
from oodgate.engine.runtimes.eager import EagerRuntime
from oodgate.engine.runtimes.export import core, with_cached_export
from oodgate.errors import ModelError
from oodgate.model.classifier import Classifier
from oodgate.processes import usable_cores
from oodgate_detectors.detector import Detector
from oodgate_detectors.state import from_state

CPU = torch.device("cpu")
logger = logging.getLogger(__name__)


def resolve_device(name: str, precision: str) -> torch.device:
    if name == "auto":
        name = "cuda" if precision != "int8" and torch.cuda.is_available() else "cpu"
    if name == "cpu":
        return CPU
    if precision == "int8":
        raise ModelError(f"An int8 bundle runs on the CPU only, not on {name}.")
    index, count = int(name.partition(":")[2] or 0), torch.cuda.device_count()
    if not torch.cuda.is_available() or index >= count:
        raise ModelError(f"The device {name} is not there: torch finds {count} CUDA GPUs.")
    return torch.device("cuda", index)


def load_detector(bundle: Bundle, state: Any, device: torch.device = CPU) -> Any:
    """The detector that a state in the manifest describes, or a tuple of them for a list."""
    with safe_open(bundle.path / DETECTORS, "pt") as file:
        return from_state(state, functools.cache(lambda name: file.get_tensor(name).to(device, copy=True)))


def load_detectors(bundle: Bundle) -> dict[str, Detector]:
    states = bundle.manifest.detectors
    return dict(zip(states, load_detector(bundle, list(states.values())), strict=True))


def runtime_for_bundle(bundle: Bundle, device_name: str, batch_size: int | None = None) -> Runtime:
    manifest = bundle.manifest
    device = resolve_device(device_name, manifest.precision)
    detector = load_detector(bundle, manifest.detectors[manifest.detector], device)
    int8_model = core.read_model(bundle.path / INT8_MODEL) if manifest.precision == "int8" else None
    return runtime_for(Classifier.from_bundle(bundle), detector, device, batch_size, int8_model)


def runtime_for(
    classifier: Classifier,
    detector: Detector,
    device: torch.device,
    batch_size: int | None = None,
    int8_model: Any = None,
) -> Runtime:
    torch.set_num_threads(usable_cores())
    batch_size = batch_size or (4 * usable_cores() if device == CPU else 128)
    if int8_model is not None:
        return OpenVinoRuntime(classifier, detector, batch_size, int8_model, "int8")
    try:
        if device == CPU:
            return with_cached_export(
                classifier, lambda model: OpenVinoRuntime(classifier, detector, batch_size, model, "fp32")
            )
        from oodgate.engine.cuda.runtime import CudaGraphRuntime  # Triton comes only with CUDA builds of torch

        return CudaGraphRuntime(classifier, detector, device, batch_size)
    except Exception as error:  # exporters and compilers raise anything
        logger.warning("%s cannot be compiled and will run eagerly: %s", classifier.record.name, str(error)[:600])
    return EagerRuntime(classifier, detector, device, batch_size)
