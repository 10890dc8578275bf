"""Finding an architecture's weights among a checkpoint's tensors, under whatever key or prefix they were saved."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import timm
from torch import Tensor

from oodgate.errors import ModelError
from oodgate.model import heads
from oodgate.model.checkpoint import EXPORT, SAVE_THE_WEIGHTS, Checkpoint

_WRAPPERS = re.compile(r"(?<![^.])(module\.)+$")  # added by DataParallel and EMA
_TRAINING_AIDS = re.compile(r"loss|criterion|teacher|metric|optimi[sz]er|(?<![^.])aux", re.IGNORECASE)
_OTHER_LAYOUTS = {
    r"(embeddings|embedder)\.": "transformers' layout. Give the folder of save_pretrained as --model",
    r"features\.(\d|conv0)|encoder_layer_0|trunk_output": "torchvision's layout. Give --model its name in torchvision",
    r"_conv_stem": f"efficientnet_pytorch's layout. Run {EXPORT.format('model')}",
}


@dataclass(frozen=True)
class Architecture:
    name: str  # as its library takes it
    arguments: dict[str, Any]

    def create(self, **more: Any) -> Any:
        return timm.create_model(self.name, **(self.arguments | more))

    @cached_property
    def skeleton(self) -> Any:
        """With shapes, and no values."""
        return self.create(num_classes=2, device="meta")

    @cached_property
    def head_keys(self) -> list[str]:
        """The tensors that have a row for each class."""
        other = self.create(num_classes=3, device="meta").state_dict()
        return [key for key, tensor in self.skeleton.state_dict().items() if tensor.shape != other[key].shape]

    @cached_property
    def body_keys(self) -> list[str]:
        tensors = self.skeleton.state_dict()
        return [key for key, tensor in tensors.items() if tensor.is_floating_point() and key not in self.head_keys]

    @property
    def last_layer(self) -> str:
        return self.head_keys[0].rpartition(".")[0]


@dataclass(frozen=True)
class WeightSet:
    name: str  # where it is in the checkpoint
    own: dict[str, Tensor]  # the network's tensors, by its library's names
    beside: dict[str, Tensor]  # those of the module that wrapped it, which may hold its head


def weight_sets(checkpoint: Checkpoint, architecture: Architecture) -> list[WeightSet]:
    """Every whole copy of the architecture's body. There are two where plain and averaged weights were saved."""
    tensors, body = checkpoint.tensors, architecture.body_keys
    missing = _missing_by_prefix(checkpoint, architecture)
    prefixes = [prefix for prefix, keys in missing.items() if not keys]
    if not prefixes:
        raise _not_this_architecture(checkpoint, architecture, min(missing.values(), key=len, default=body))

    sets = []
    for prefix in prefixes:
        wrapper = _wrapper_of(prefix)
        inner_wrappers = [other for other in map(_wrapper_of, prefixes) if len(other) > len(wrapper)]
        outside = {key: t for key, t in tensors.items() if not key.startswith((*prefixes, *inner_wrappers))}
        name = _WRAPPERS.sub("", prefix).rstrip(".") or "top"
        sets.append(WeightSet(name, _under(prefix, tensors), _under(wrapper, outside)))
    return sets


def holds_the_body(checkpoint: Checkpoint, architecture: Architecture) -> bool:
    return [] in _missing_by_prefix(checkpoint, architecture).values()


def _missing_by_prefix(checkpoint: Checkpoint, architecture: Architecture) -> dict[str, list[str]]:
    tensors, body = checkpoint.tensors, architecture.body_keys
    starts = [key.removesuffix(body[0]) for key in tensors if f".{key}".endswith(f".{body[0]}")]
    return {prefix: [key for key in body if prefix + key not in tensors] for prefix in starts}


def network_with(weights: WeightSet, architecture: Architecture, activation: str) -> Any:
    """Raises ValueError unless each of the network's weights is given, and each given layer is used."""
    last_layer, body = architecture.last_layer, set(architecture.body_keys)
    spare = {key: tensor for key, tensor in weights.own.items() if key not in body}
    head_tensors = {key: spare.pop(key) for key in list(spare) if _is_in_head(key, architecture)}
    _refuse_unused(spare, architecture)
    added = [layer for layer in heads.layers_in(spare | weights.beside) if not _TRAINING_AIDS.search(layer.name)]

    layers = heads.layers_in(head_tensors)
    if not added and head_tensors and head_tensors.keys() <= set(architecture.head_keys):
        head_tensors = heads.with_two_classes(head_tensors)
        network = architecture.create(num_classes=len(next(iter(head_tensors.values()))))
    else:
        head = heads.rebuilt(_head_layers(layers, added, architecture), activation)
        network = architecture.create(num_classes=len(head[-1].weight))  # type: ignore[arg-type]
        replacement = head if len(head) > 1 else head[0]
        network.set_submodule(last_layer, replacement)
        head_tensors = replacement.state_dict(prefix=f"{last_layer}.")

    state = network.state_dict()
    given = {key: weights.own[key] for key in body} | head_tensors
    for key, tensor in state.items():
        if key.endswith("bias") and key in architecture.head_keys and key not in given:
            given[key] = tensor.new_zeros(tensor.shape)
        elif key not in given and not tensor.is_floating_point():
            given[key] = tensor
        elif key in given and given[key].shape != tensor.shape:
            hint = " Give the --input-size that it was trained at." if "pos" in key else ""
            raise ValueError(f"{key} has the shape {list(given[key].shape)}, not {list(tensor.shape)}.{hint}")
    state.clear()  # but for its note of each layer's version, which some layers ask for
    state.update(given)
    network.load_state_dict(state)
    return network


def _head_layers(
    own: list[heads.SavedLayer], added: list[heads.SavedLayer], architecture: Architecture
) -> list[heads.SavedLayer]:
    skeleton = architecture.skeleton
    width = skeleton.get_submodule(architecture.last_layer).weight.shape[1]
    if heads.is_a_head(own + added, width):
        return own + added
    # A wrapper can leave the published last layer in place, and never call it.
    published = bool(own) and own[-1].outputs == getattr(skeleton, "pretrained_cfg", {}).get("num_classes", 1000)
    if published and heads.is_a_head(added, width):
        return added
    if not own + added:
        raise ValueError(f"it has no last layer ({architecture.last_layer}), so it is not a classifier.")
    names = _some(layer.name for layer in own + added)
    raise ValueError(f"its layers {names} do not lead, one after another, from {width} features to the classes.")


def _is_in_head(key: str, architecture: Architecture) -> bool:
    return key in architecture.head_keys or key.startswith(f"{architecture.last_layer}.")


def _refuse_unused(spare: dict[str, Tensor], architecture: Architecture) -> None:
    """A deeper network of the same family has every weight of a shallower one."""
    skeleton = architecture.skeleton
    parts, buffers = dict(skeleton.named_children()), dict(skeleton.named_buffers())
    unused = [
        key
        for key, tensor in spare.items()
        if key.partition(".")[0] in parts and key not in buffers and tensor.is_floating_point()
    ]
    if unused:
        raise ValueError(f"it has weights that this architecture lacks: {_some(unused)}. Is --model the right one?")


def _not_this_architecture(checkpoint: Checkpoint, architecture: Architecture, missing: list[str]) -> ModelError:
    path, name, keys = checkpoint.path, architecture.name, checkpoint.tensors
    if not keys:
        return ModelError(f"{path} holds no weights: {SAVE_THE_WEIGHTS}.")
    for pattern, layout in _OTHER_LAYOUTS.items():
        is_own = any(re.search(pattern, key) for key in architecture.body_keys)
        if (
            not is_own
            and len(missing) > len(architecture.body_keys) / 2
            and any(re.search(pattern, key) for key in keys)
        ):
            return ModelError(f"{path} holds weights in {layout}.")
    return ModelError(
        f"{path} does not hold {name}, since it lacks {_some(missing)} and has {_some(keys)}: "
        "give --model the name that timm or torchvision was given."
    )


def _wrapper_of(prefix: str) -> str:
    return re.sub(r"[^.]+\.$", "", _WRAPPERS.sub("", prefix))


def _under(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {key.removeprefix(prefix): tensor for key, tensor in tensors.items() if key.startswith(prefix)}


def _some(names: Iterable[str]) -> str:
    names = list(names)
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
