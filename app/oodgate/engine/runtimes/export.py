"""A classifier's backbone as an OpenVINO model: exported or quantised."""

import contextlib
import copy
import logging
import sys
import warnings
from types import SimpleNamespace
from typing import Any

import torch

from oodgate.imaging.decode import Pixels
from oodgate.model.backbone import Backbone
from oodgate.model.from_onnx import OnnxNetwork
from oodgate.model.samples import sample_pixels
from oodgate.model.stored import AnyClassifier
from oodgate.openvino_core import openvino


def export(classifier: AnyClassifier) -> Any:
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


def quantise(model: Any, images: list[Pixels], *, has_reference: bool) -> Any:
    import nncf

    logging.getLogger("nncf").setLevel(logging.ERROR)
    samples = nncf.Dataset([image[None] for image in images])
    own, *_, last = model.get_results()
    reference = _names_before(last) - _names_before(own) if has_reference else set()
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
