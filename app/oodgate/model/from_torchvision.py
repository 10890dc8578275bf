"""torchvision's classifiers, with a checkpoint's weights."""

from dataclasses import dataclass
from typing import Any

from torch import nn
from torchvision import models

from oodgate.errors import ModelError
from oodgate.model.checkpoint import Checkpoint
from oodgate.model.foreign import IMAGENET_INPUT, Foreign
from oodgate.model.weights import Architecture, network_with, weight_sets

_RESCALE_THEIR_INPUT = "googlenet", "inception_v3"  # if they were fine-tuned from the published weights


class TorchvisionNetwork(Foreign):
    library = "torchvision"

    def _own_config(self) -> dict[str, Any]:
        return {"arguments": self.pretrained_cfg["arguments"]}


@dataclass(frozen=True)
class _Architecture(Architecture):
    has_own_head: bool = False  # in place of the whole of `classifier` or `heads`, and not just its last layer

    def create(self, **more: Any) -> Any:
        network = models.get_model(self.name, num_classes=more["num_classes"], **self.arguments)
        name, head = list(network.named_children())[-1]
        if self.has_own_head:
            first = next(layer for layer in head.modules() if isinstance(layer, nn.Linear))
            network.set_submodule(name, nn.Linear(first.in_features, more["num_classes"]))
        return network


def is_torchvisions(name: str) -> bool:
    return name in models.list_models(models)


def networks_in(
    name: str, checkpoint: Checkpoint, size: tuple[int, int] | None, activation: str, config: dict[str, Any]
) -> list[tuple[str, Foreign]]:
    """Returns each set of weights with its name. `config` is that of a folder that we saved, or empty."""
    if name.startswith("squeezenet"):
        raise ModelError(f"{name} is not supported: its logits are not a linear function of one feature vector.")
    usual = models.get_model_weights(name).DEFAULT.transforms()
    side, interpolation = usual.crop_size[0], usual.interpolation.value
    own = {"input_size": (3, side, side), "crop_pct": side / usual.resize_size[0], "interpolation": interpolation}
    variants = {"": config.get("arguments") or ({"image_size": size[0]} if size and name.startswith("vit_") else {})}
    if name in _RESCALE_THEIR_INPUT and not config:  # a checkpoint does not say, so the labels must
        plain = {"aux_logits": False, "init_weights": False}
        variants = {f"transform_input={it}": plain | {"transform_input": it} for it in (True, False)}
    networks: list[tuple[str, Foreign]] = []
    for variant, arguments in variants.items():
        settings = IMAGENET_INPUT | own | config.get("pretrained_cfg", {})
        settings |= {"architecture": name, "arguments": arguments, "label_names": config.get("label_names")}
        for weights, model in _loaded(name, arguments, checkpoint, activation):
            classes = [layer for layer in model.modules() if isinstance(layer, nn.Linear)][-1].out_features
            network = TorchvisionNetwork(model, classes, settings)
            network.stated = tuple(config.get("pretrained_cfg", ()))
            networks.append((f"{weights} {variant}".strip(), network))
    return networks


def _loaded(name: str, arguments: dict[str, Any], checkpoint: Checkpoint, activation: str) -> list[tuple[str, Any]]:
    def with_head(*, own: bool) -> list[tuple[str, Any]]:
        architecture = _Architecture(name, arguments, own)
        sets = weight_sets(checkpoint, architecture)
        return [(weights.name, network_with(weights, architecture, activation)) for weights in sets]

    try:
        return with_head(own=False)
    except ModelError, ValueError:
        return with_head(own=True)
