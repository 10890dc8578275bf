"""An ONNX graph, cut before its last linear layer."""

import functools
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from oodgate.errors import ModelError
from oodgate.model.foreign import stage_among
from oodgate.model.samples import relative_error
from oodgate.openvino_core import core, openvino
from oodgate_detectors.features import Head

ops = openvino.opset13
_EXACT = {"INFERENCE_PRECISION_HINT": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0, "ENABLE_CPU_PINNING": False}
_CHANGE_NO_VALUE = "Result", "Reshape", "Squeeze", "Unsqueeze", "Convert", "ConvertLike", "Identity", "Transpose"
_TO_PROBABILITIES = "Softmax", "LogSoftmax", "Sigmoid"
_LINEAR = "MatMul", "Convolution"
_NOT_LINEAR = "its logits are not a linear function of one feature vector"
_LEAST_RESIDUAL_BLOCKS = 4


class OnnxGraph:
    """It takes one image, as float channels x height x width, and gives z and any earlier stage's map."""

    def __init__(self, data: bytes, size: tuple[int, int] | None) -> None:
        """`size` is needed only where the graph leaves it open."""
        self.data, whole = data, core.read_model(data)
        if len(whole.inputs) != 1 or whole.input().partial_shape.rank != openvino.Dimension(4):
            raise ModelError("it must have one input, which is a batch of images")
        _, *sides = (side.get_length() if side.is_static else None for side in whole.input().partial_shape)
        self.channels_last = sides[0] not in (1, 3) and sides[2] in (1, 3)
        channels, height, width = [sides[2], *sides[:2]] if self.channels_last else sides
        self.has_fixed_size = bool(height and width)
        self.shape = channels or 3, height or (size or (224, 224))[0], width or (size or (224, 224))[1]
        whole = self._with_plain_input(whole)

        logits, last_layer = _last_layer_of(whole)
        pooled = ops.reshape(ops.convert(last_layer.input_value(0), np.float32), [1, -1], special_zero=False)
        ends = _block_ends(last_layer, whole.get_parameters())
        stage, self.stage_channels = stage_among([(end, list(end.shape)) for end in ends])
        stages = [ops.convert(stage, np.float32).output(0)] if stage else []
        self._cut = openvino.Model([pooled.output(0), *stages], whole.get_parameters()).clone()
        sample = torch.rand(1, *self.shape, generator=torch.Generator().manual_seed(0))
        expected = _outputs(_compiled(openvino.Model([logits], whole.get_parameters())), sample)[0]
        self.head = _as_one_layer(last_layer, logits)
        if not relative_error(self.head(self.run(sample)[0]), expected.float().view(1, -1)) < 5e-3:
            raise ModelError(_NOT_LINEAR)

    def __deepcopy__(self, _memo: object) -> Self:
        return self  # it never changes

    def run(self, inputs: Tensor) -> list[Tensor]:
        rows = [_outputs(self._runnable, image[None]) for image in inputs]
        return list(map(torch.cat, zip(*rows, strict=True)))

    def within(self, around: Any) -> Any:
        """Fills the gap in a model whose first output is this graph's input, and whose later inputs are its outputs."""
        graph, (pixels, *gaps), (first, *results) = self._cut.clone(), around.get_parameters(), around.get_results()
        graph.get_parameters()[0].output(0).replace(first.input_value(0))
        for gap, result in zip(gaps, graph.get_results(), strict=True):
            gap.output(0).replace(result.input_value(0))
        return openvino.Model(results, [pixels])

    @functools.cached_property
    def _runnable(self) -> Any:
        return _compiled(self._cut)

    def _with_plain_input(self, model: Any) -> Any:
        channels, height, width = self.shape
        model.reshape([1, height, width, channels] if self.channels_last else [1, *self.shape])
        own, plain = model.get_parameters()[0], ops.parameter([1, *self.shape], np.float32)
        ordered = ops.transpose(plain, [0, 2, 3, 1]) if self.channels_last else plain
        rounded = ordered if own.get_element_type().is_real() else ops.round(ordered)
        own.output(0).replace(ops.convert(rounded, own.get_element_type()).output(0))
        model, passes = openvino.Model(model.get_results(), [plain]), openvino.passes.Manager()
        passes.register_pass(openvino.passes.ConstantFolding())  # so that no shape still depends on the image
        passes.run_passes(model)
        return model


def _last_layer_of(model: Any) -> tuple[Any, Any]:
    """Returns the logits, before any softmax, and the last product with weights before them."""
    from_the_image, found = _from_the_image(model.get_ordered_ops()), []
    for node in model.get_results():
        while node.get_type_name() in _CHANGE_NO_VALUE:
            logits = node.input_value(0)
            node = logits.get_node()
        if node.get_type_name() in _TO_PROBABILITIES:
            if node.get_type_name() == "Sigmoid" and np.prod(logits.shape) > 1:
                raise ModelError("it ends in a sigmoid for each class, and a gate needs one class an image")
            logits = node.input_value(0)
        node = logits.get_node()
        while len(sources := _sources(node, from_the_image)) == 1 and node.get_type_name() not in _LINEAR:
            node = sources[0]
        if len(sources) == 1 and np.prod(logits.shape) == max(logits.shape, default=0):
            found.append((logits, node))
    layers = {layer.get_name() for _, layer in found}  # logits and probabilities may both be outputs
    if len(layers) != 1:
        raise ModelError("it has several outputs that could be the classes" if layers else _NOT_LINEAR)
    return found[0]


def _as_one_layer(last_layer: Any, logits: Any) -> Head:
    """Reads the weights off its answers, so that a bias, a scale or a BatchNorm after it is taken in, in any form."""
    given = last_layer.input_value(0)
    features, width = ops.parameter(given.shape, given.get_element_type()), int(np.prod(given.shape))
    if width != max(given.shape):
        raise ModelError(_NOT_LINEAR)
    last_layer.input(0).replace_source_output(features.output(0))
    layer = _compiled(openvino.Model([logits], [features]))
    units = torch.cat([torch.zeros(1, width), torch.eye(width)]).view(-1, *given.shape)
    bias, *columns = (_outputs(layer, unit)[0].flatten().float() for unit in units)
    return Head(torch.stack(columns, 1) - bias[:, None], bias)


def _block_ends(last_layer: Any, parameters: list[Any]) -> list[Any]:
    """Returns the tensors that all of the signal passes through: the residual sums, in a network that has them."""
    nodes = openvino.Model([last_layer.input_value(0)], parameters).get_ordered_ops()
    from_the_image = _from_the_image(nodes)
    nodes = [node for node in nodes if node.get_name() in from_the_image]
    last_use = {
        source.get_name(): place for place, node in enumerate(nodes) for source in _sources(node, from_the_image)
    }
    ends, needed_until = [], 0
    for place, node in enumerate(nodes[:-1]):
        if needed_until <= place:
            ends.append(node)
        needed_until = max(needed_until, last_use[node.get_name()])

    def is_sum(node: Any) -> bool:
        sources = _sources(node, from_the_image)
        return (
            is_sum(sources[0])
            if node.get_type_name() == "Relu"
            else node.get_type_name() == "Add" and len(sources) == 2
        )

    sums = list(filter(is_sum, ends))
    return [node.output(0) for node in (sums if len(sums) >= _LEAST_RESIDUAL_BLOCKS else ends)]


def _from_the_image(ordered_nodes: list[Any]) -> set[str]:
    names: set[str] = set()
    for node in ordered_nodes:
        if node.get_type_name() == "Parameter" or _sources(node, names):
            names.add(node.get_name())
    return names


def _sources(node: Any, among: set[str]) -> list[Any]:
    return [own.get_node() for own in node.input_values() if own.get_node().get_name() in among]


def _compiled(model: Any) -> Any:
    return core.compile_model(model, "CPU", _EXACT)


def _outputs(compiled: Any, inputs: Tensor) -> list[Tensor]:
    return [torch.tensor(output) for output in compiled(inputs.contiguous().numpy()).to_tuple()]
