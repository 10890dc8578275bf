"""Rebuilding the layers that a user put in place of a network's last one, from their saved tensors alone."""

import itertools
from typing import NamedTuple

import torch
from torch import Tensor, nn

_ACTIVATIONS: dict[str, type[nn.Module]] = {
    "relu": nn.ReLU,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "leaky-relu": nn.LeakyReLU,
    "hardswish": nn.Hardswish,
    "tanh": nn.Tanh,
    "none": nn.Identity,
}


class RebuiltHead(nn.Sequential):
    activation: str


class SavedLayer(NamedTuple):
    name: str
    tensors: dict[str, Tensor]

    @property
    def is_linear(self) -> bool:
        return self.tensors["weight"].ndim == 2

    @property
    def inputs(self) -> int:
        return self.tensors["weight"].shape[-1]

    @property
    def outputs(self) -> int:
        return len(self.tensors["weight"])

    def is_directly_before(self, other: SavedLayer) -> bool:
        """Whether their places in an nn.Sequential leave no room for a layer with no weights."""
        (parent, _, place), (other_parent, _, other_place) = self.name.rpartition("."), other.name.rpartition(".")
        return place.isdecimal() and (other_parent, other_place) == (parent, str(int(place) + 1))


def layers_in(tensors: dict[str, Tensor]) -> list[SavedLayer]:
    """In order. A vector named `weight` with no bias beside it is no layer: a loss keeps its class weights so."""
    by_layer: dict[str, dict[str, Tensor]] = {}
    for key, tensor in tensors.items():
        layer, _, name = key.rpartition(".")
        by_layer.setdefault(layer, {})[name] = tensor
    layers = [
        SavedLayer(name, own)
        for name, own in by_layer.items()
        if "weight" in own and (own["weight"].ndim > 1 or "bias" in own)
    ]
    if all(layer.name.rpartition(".")[2].isdecimal() for layer in layers):  # safetensors puts 10 before 2
        layers.sort(key=lambda layer: (len(layer.name), layer.name))
    return layers


def is_a_head(layers: list[SavedLayer], width: int) -> bool:
    """Whether they lead, one after another, from features of this width to logits."""
    widths = [width, *(layer.outputs for layer in layers)]
    fit = all(layer.tensors["weight"].ndim <= 2 and layer.inputs == widths[i] for i, layer in enumerate(layers))
    return bool(layers) and fit and layers[-1].is_linear


def rebuilt(layers: list[SavedLayer], activation: str) -> RebuiltHead:
    """An activation leaves no trace in a checkpoint. One is put in the first gap after each hidden linear layer."""
    modules, awaits_activation = [], False
    for layer, following in itertools.pairwise(layers):
        modules.append(_module(layer))
        awaits_activation |= layer.is_linear
        numbered = layer.name.rpartition(".")[2].isdecimal()
        has_room = not layer.is_directly_before(following) if numbered else following.is_linear
        if awaits_activation and has_room:
            modules.append(_ACTIVATIONS[activation]())
            awaits_activation = False
    last = layers[-1]
    head = RebuiltHead(*modules, _module(last._replace(tensors=with_two_classes(last.tensors))))
    head.activation = activation
    return head


def with_two_classes(last_layer: dict[str, Tensor]) -> dict[str, Tensor]:
    """One logit l becomes -l/2 and l/2, whose softmax is the sigmoid's probabilities."""
    return {name: torch.cat([-t / 2, t / 2]) if len(t) == 1 else t for name, t in last_layer.items()}


def _module(layer: SavedLayer) -> nn.Module:
    module: nn.Module
    if layer.is_linear:
        module = nn.Linear(layer.inputs, layer.outputs, bias="bias" in layer.tensors)
    else:
        module = (nn.BatchNorm1d if "running_mean" in layer.tensors else nn.LayerNorm)(layer.inputs)
    module.load_state_dict(layer.tensors)
    return module
