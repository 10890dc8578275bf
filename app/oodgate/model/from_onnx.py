"""A classifier in an ONNX file, which OpenVINO runs on a CPU."""

import ast
import contextlib
import hashlib
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from oodgate.bundle.manifest import ONNX_FILE
from oodgate.errors import ModelError
from oodgate.model.foreign import IMAGENET_INPUT, Foreign
from oodgate.model.heads import with_two_classes
from oodgate.model.onnx_graph import OnnxGraph

# A Keras model usually takes the whole image, from 0 to 255, and scales it itself.
_KERAS_INPUT = {"mean": (0,), "std": (1 / 255,), "crop_pct": 1, "crop_mode": "squash"}
_ULTRALYTICS_INPUT = {"mean": (0,), "std": (1,), "crop_pct": 1, "crop_mode": "center", "interpolation": "bilinear"}


class OnnxNetwork(Foreign):
    """Its one torch layer is the last. The backbone's hooks find z there, and the earlier stage at `stage`."""

    library = "onnx"
    graph: Any

    def __init__(self, graph: OnnxGraph, config: dict[str, Any]) -> None:
        weights = with_two_classes({"weight": graph.head.weight, "bias": graph.head.bias})
        last_layer = nn.Linear(*weights["weight"].T.shape)
        last_layer.load_state_dict(weights)
        super().__init__(last_layer, last_layer.out_features, config)
        self.graph, self.stage, self.sha256 = graph, nn.Identity(), hashlib.sha256(graph.data).hexdigest()

    def forward(self, inputs: Tensor) -> Tensor:
        if inputs.requires_grad:
            raise ModelError("An ONNX model has no backward pass, which --odin needs.")
        pooled, *stage = self.graph.run(inputs)
        if stage:
            self.stage(stage[0])
        return self.model(pooled)

    def earlier_stage(self, inputs: Tensor) -> tuple[nn.Module | None, int]:
        return self.stage, self.graph.stage_channels

    def _save_weights(self, folder: Path) -> None:
        (folder / ONNX_FILE).write_bytes(self.graph.data)


def network_from_file(path: Path, size: tuple[int, int] | None) -> OnnxNetwork:
    import onnx  # a server reads the bundle's copy without it

    model = onnx.load(path)  # with any weights that lie in a file beside it
    notes = {note.key: note.value for note in model.metadata_props}
    graph = _graph(model.SerializeToString(), size, path)
    stated: dict[str, Any] = dict(_ULTRALYTICS_INPUT) if notes.get("author") == "Ultralytics" else {}
    config = IMAGENET_INPUT | (_KERAS_INPUT if graph.channels_last else {}) | stated
    with contextlib.suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        if isinstance(names := ast.literal_eval(notes.get("names", "")), dict | list):
            config["label_names"] = names
    network = OnnxNetwork(graph, config | {"architecture": path.name, "input_size": graph.shape})
    network.stated = *stated, *(["input_size"] if graph.has_fixed_size else [])
    return network


def network_in(folder: Path, config: dict[str, Any]) -> OnnxNetwork:
    """From a folder that we saved."""
    own = config["pretrained_cfg"] | {key: config[key] for key in ("architecture", "label_names")}
    network = OnnxNetwork(_graph((folder / ONNX_FILE).read_bytes(), own["input_size"][1:], folder), own)
    network.stated = tuple(own)
    return network


def _graph(data: bytes, size: tuple[int, int] | None, source: Path) -> OnnxGraph:
    try:
        graph = OnnxGraph(data, size)
    except ModelError as error:
        raise ModelError(f"{source} is not supported: {error}.") from error
    if size and tuple(size) != graph.shape[1:]:
        raise ModelError(
            f"{source} takes images {graph.shape[1]} high and {graph.shape[2]} wide. Leave out --input-size."
        )
    return graph
