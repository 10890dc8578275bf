"""A classifier's backbone as an OpenVINO model: exported, cached or quantised."""

import contextlib
import copy
import hashlib
import inspect
import logging
import re
import sys
import warnings
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch

from oodgate import cache
from oodgate.bundle.reader import file_hash
from oodgate.imaging.decode import Pixels
from oodgate.model.backbone import Backbone
from oodgate.model.classifier import Classifier
from oodgate.model.foreign import Foreign
from oodgate.model.from_onnx import OnnxNetwork
from oodgate.model.onnx_graph import OnnxGraph
from oodgate.model.reference import Reference
from oodgate.model.samples import sample_pixels
from oodgate.openvino_core import core, openvino

_MODEL, _CHECKSUM = "model.xml", "sha256"
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")
# These say where a network came from. Nor are hooks and children settings, and every module has those.
_NOTES = (
    "pretrained_cfg",
    "default_cfg",
    "_model_args",
    "pretrained_model_args",
    "had_one_logit",
    "record",
    "stated",
    "graph",
)
_NOT_SETTINGS = {*vars(torch.nn.Module()), *_NOTES}


def export(classifier: Classifier) -> Any:
    example, network = sample_pixels(classifier.preprocessing, 1), classifier.backbone.network
    if not isinstance(network, OnnxNetwork):
        return _converted(classifier.backbone, [example])
    inner = network.graph.run(classifier.backbone.normalise(example))
    return network.graph.within(_converted(_AroundTheGraph(classifier.backbone), [example, *inner]))


def _converted(module: torch.nn.Module, examples: list[torch.Tensor]) -> Any:
    with warnings.catch_warnings(action="ignore"):  # it warns of the tensors that the backbone's hooks hand over
        program = torch.export.export(module, tuple(examples))
        return openvino.convert_model(
            program, input=[(list(own.shape), openvino.Type(own.numpy().dtype)) for own in examples]
        )


class _AroundTheGraph(torch.nn.Module):
    """A backbone with a gap for its ONNX graph, whose input is the first output here, and whose outputs are inputs."""

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.backbone = copy.deepcopy(backbone)

    def forward(self, pixels: torch.Tensor, *from_the_graph: torch.Tensor) -> tuple[torch.Tensor, ...]:
        self.backbone.network.graph = SimpleNamespace(run=lambda _: from_the_graph)
        return self.backbone.normalise(pixels), *self.backbone(pixels)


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
    if any(op.get_type_name() == "MVN" and op.get_friendly_name() not in reference for op in model.get_ops()):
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
        [Path(inspect.getfile(part)).read_bytes() for part in (Backbone, Reference, Foreign, OnnxNetwork, OnnxGraph)],
        [version(package) for package in ("openvino", "timm", "torch")],
    )
    digest = hashlib.sha256(_ADDRESS.sub("", repr(recipe)).encode())
    for tensor in *backbone.parameters(), *backbone.buffers():
        if tensor.is_floating_point():
            digest.update(tensor.contiguous().numpy().data)
    return digest.hexdigest()[:32]


def _settings_of(module: torch.nn.Module) -> list[tuple[str, object]]:
    return sorted((name, value) for name, value in vars(module).items() if name not in _NOT_SETTINGS)
