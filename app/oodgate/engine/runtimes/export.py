"""A classifier's backbone as an OpenVINO model: exported, cached or quantised."""

import contextlib
import hashlib
import inspect
import logging
import os
import sys
import tempfile
import warnings
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from oodgate.bundle.reader import file_hash
from oodgate.imaging.decode import Pixels
from oodgate.model.backbone import Backbone
from oodgate.model.classifier import Classifier
from oodgate.model.reference import Reference
from oodgate.model.samples import sample_pixels

# OpenVINO and NNCF report usage as soon as they are imported. Where this import fails, both use a stub instead.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
import openvino  # noqa: E402

core = openvino.Core()
core.set_property({"ENABLE_MMAP": False})  # a file replaced under a mapping would crash the engine


def export(classifier: Classifier) -> Any:
    example = sample_pixels(classifier.preprocessing, 1)
    with warnings.catch_warnings(action="ignore"):  # the tracer warns of every shape that it fixes
        traced = torch.jit.trace(classifier.backbone, example, check_trace=False)
        return openvino.convert_model(traced, example_input=example, input=[(list(example.shape), openvino.Type.u8)])


def cached_export(classifier: Classifier) -> Any:
    """The export from an earlier start if it is intact, and otherwise a new one."""
    path = _cache_path(classifier)
    with contextlib.suppress(OSError, RuntimeError):
        if path.with_suffix(".sha256").read_bytes() == _checksum(path):
            return core.read_model(path)
    model = export(classifier)
    with contextlib.suppress(OSError, RuntimeError):  # a read-only home only makes the next start slower
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            draft = Path(scratch, path.name)
            save(model, draft)
            draft.with_suffix(".sha256").write_bytes(_checksum(draft))
            for file in Path(scratch).iterdir():
                file.replace(path.with_name(file.name))
    return model


def quantise(classifier: Classifier, images: list[Pixels]) -> Any:
    import nncf

    logging.getLogger("nncf").setLevel(logging.ERROR)
    samples = nncf.Dataset([image[None] for image in images])
    reference = nncf.IgnoredScope(
        patterns=[r"__module\.reference"], validate=False
    )  # it is there for fine distinctions
    options: dict[str, Any] = {"subset_size": len(images), "ignored_scope": reference}
    if any(isinstance(module, torch.nn.LayerNorm) for module in classifier.backbone.network.modules()):
        # A few channels of a transformer or a ConvNeXt are huge. SmoothQuant moves half of that into the weights.
        alphas = nncf.AdvancedSmoothQuantParameters(matmul=0.5)
        options["model_type"] = nncf.ModelType.TRANSFORMER
        options["advanced_parameters"] = nncf.AdvancedQuantizationParameters(smooth_quant_alphas=alphas)
    with contextlib.redirect_stdout(sys.stderr):
        return nncf.quantize(export(classifier), samples, **options)


def save(model: Any, path: Path) -> None:
    openvino.save_model(model, path, compress_to_fp16=False)


def _checksum(path: Path) -> bytes:
    return (file_hash(path) + file_hash(path.with_suffix(".bin"))).encode()


def _cache_path(classifier: Classifier) -> Path:
    recipe = (
        classifier.record,
        classifier.reference_record,
        classifier.preprocessing,
        [Path(inspect.getfile(part)).read_bytes() for part in (Backbone, Reference)],
        [version(package) for package in ("openvino", "timm", "torch")],
    )
    cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))  # noqa: PTH111 - never raises
    return cache / "oodgate" / f"{hashlib.sha256(repr(recipe).encode()).hexdigest()[:32]}.xml"
