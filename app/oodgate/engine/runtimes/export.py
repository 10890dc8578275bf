"""A classifier's backbone as an OpenVINO model: exported, cached or quantised."""

import contextlib
import hashlib
import inspect
import logging
import re
import sys
import warnings
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from oodgate import cache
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
# The first read of a tensor sets up a C++ static and drops the GIL meanwhile. A second thread there would deadlock.
_ = openvino.Tensor(openvino.Type.u8, [1]).data

_MODEL, _CHECKSUM = "model.xml", "sha256"
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")
# These say where a network came from. Nor are hooks and children settings, and every module has those.
_NOTES = "pretrained_cfg", "default_cfg", "_model_args", "pretrained_model_args", "had_one_logit", "record"
_NOT_SETTINGS = {*vars(torch.nn.Module()), *_NOTES}


def export(classifier: Classifier) -> Any:
    example = sample_pixels(classifier.preprocessing, 1)
    with warnings.catch_warnings(action="ignore"):  # it warns of the tensors that the backbone's hooks hand over
        program = torch.export.export(classifier.backbone, (example,))
        return openvino.convert_model(program, input=[(list(example.shape), openvino.Type.u8)])


def cached_export(classifier: Classifier) -> Any:
    """Returns the export from an earlier start if it is intact, and otherwise a new one."""
    key = _key(classifier)
    folder = cache.entry(key)
    with contextlib.suppress(OSError, RuntimeError):
        if (folder / _CHECKSUM).read_text() == _checksum(folder):
            return core.read_model(folder / _MODEL)
    model = export(classifier)

    def fill(draft: Path) -> None:
        save(model, draft / _MODEL)
        (draft / _CHECKSUM).write_text(_checksum(draft))

    cache.store(key, fill)
    return model


def quantise(classifier: Classifier, images: list[Pixels]) -> Any:
    import nncf

    logging.getLogger("nncf").setLevel(logging.ERROR)
    samples = nncf.Dataset([image[None] for image in images])
    model = cached_export(classifier)
    own, *_, last = model.get_results()
    reference = _names_before(last) - _names_before(own) if classifier.backbone.reference else set()
    left_exact = nncf.Scope(names=sorted(reference), validate=False)  # it is there for fine distinctions
    advanced, kind = nncf.AdvancedQuantizationParameters(), None
    if any(isinstance(module, torch.nn.LayerNorm) for module in classifier.backbone.network.modules()):
        # A few channels of a transformer or a ConvNeXt are huge. SmoothQuant moves half of that into the weights.
        advanced.smooth_quant_alphas, kind = nncf.AdvancedSmoothQuantParameters(matmul=0.5), nncf.ModelType.TRANSFORMER
        processor = torch.cpu.get_capabilities()
        if processor["architecture"] == "x86_64" and not (processor["avx_vnni"] or processor["avx512_vnni"]):
            advanced.overflow_fix = nncf.OverflowFix.ENABLE  # without VNNI, sums of 8-bit products saturate
    options = {"ignored_scope": left_exact, "model_type": kind, "advanced_parameters": advanced}
    with contextlib.redirect_stdout(sys.stderr):
        return nncf.quantize(model, samples, subset_size=len(images), **options)


def _names_before(result: Any) -> set[str]:
    """Returns the names of the operations that an output depends on."""
    names, waiting = set(), [result]
    while waiting:
        node = waiting.pop()
        if node.get_friendly_name() not in names:
            names.add(node.get_friendly_name())
            waiting += [source.get_node() for source in node.input_values()]
    return names


def save(model: Any, path: Path) -> None:
    try:
        openvino.save_model(model, path, compress_to_fp16=False)
    except RuntimeError as error:
        raise OSError(f"Cannot write {path}. Is the disk full?") from error


def _checksum(folder: Path) -> str:
    return file_hash(folder / _MODEL) + file_hash((folder / _MODEL).with_suffix(".bin"))


def _key(classifier: Classifier) -> str:
    """Hashes the network as it was built, since arguments, configs and checkpoints can each change it."""
    backbone = classifier.backbone
    recipe = (
        classifier.preprocessing,
        [(name, type(module), _settings_of(module)) for name, module in backbone.named_modules() if name],
        [Path(inspect.getfile(part)).read_bytes() for part in (Backbone, Reference)],
        [version(package) for package in ("openvino", "timm", "torch")],
    )
    digest = hashlib.sha256(_ADDRESS.sub("", repr(recipe)).encode())
    for tensor in *backbone.parameters(), *backbone.buffers():
        if tensor.is_floating_point():
            digest.update(tensor.contiguous().numpy().data)
    return digest.hexdigest()[:32]


def _settings_of(module: torch.nn.Module) -> list[tuple[str, object]]:
    return sorted((name, value) for name, value in vars(module).items() if name not in _NOT_SETTINGS)
