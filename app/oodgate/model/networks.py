"""Creating networks with their real weights. Every path loads all of them or raises."""

import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import timm
import torch

from oodgate.bundle.manifest import ModelRecord, form_of
from oodgate.errors import ModelError
from oodgate.model import folder, from_onnx, from_torchvision, from_transformers, hub
from oodgate.model.checkpoint import Checkpoint, refuse_other_formats
from oodgate.model.foreign import Foreign
from oodgate.model.weights import Architecture, WeightSet, holds_the_body, network_with, weight_sets

LOCAL = "local-dir:"
ACTIVATION_KEY = "head_activation"  # in a model folder's config, where its head is one that timm cannot build

_COUNTS_BLOCKS = re.compile(r"depths?|layers|(num_)?blocks")
_NOT_ABOUT_SHAPE = re.compile(r"pretrained.*|checkpoint_path|cache_dir|device|dtype|num_classes")


class _OtherWeightsError(ModelError):
    """Weights were found, and they are not those that a bundle was fitted on."""


def timm_name(given: str) -> str:
    if timm.is_model(given) and not Path(given).is_file():
        return given
    if Path(given).is_file() and not _is_onnx(given):
        refuse_other_formats(Path(given))
        raise ModelError(f"{given} is a file: give it as --checkpoint, and its architecture as --model.")
    return LOCAL + given if Path(given).is_dir() else given


def config_of(name: str) -> dict[str, Any]:
    """A local folder's config. Other models have none to read."""
    return folder.read_config(Path(name.removeprefix(LOCAL))) if name.startswith(LOCAL) else {}


def with_own_weights(name: str, size: tuple[int, int] | None = None, *, from_hub: str = "") -> Any:
    """A published model, or a folder's. `from_hub` is REPOSITORY@REVISION, in place of the usual one."""
    if from_hub and not timm.is_model(name):
        name = hub.PREFIX + from_hub
    config = config_of(name)
    path, activation = Path(name.removeprefix(LOCAL)), config.get(ACTIVATION_KEY, "none")
    with _explained(name):
        if _is_onnx(name):
            return from_onnx.network_from_file(path, size)
        match folder.library_of(config):
            case "onnx":
                return from_onnx.network_in(path, config)
            case "transformers":
                return from_transformers.network_in(path, config)
            case "torchvision":
                saved = Checkpoint.read(folder.weights_in(path))
                return from_torchvision.networks_in(config["architecture"], saved, size, activation, config)[0][1]
        if from_torchvision.is_torchvisions(name) and not timm.is_model(name):
            raise ModelError(f"{name} is torchvision's architecture. Give your weights as --checkpoint.")
        architecture = _architecture(name, size, {})
        if ACTIVATION_KEY in config or config.get("model_type") == folder.TIMM_IN_TRANSFORMERS:
            saved = Checkpoint.read(folder.weights_in(path))
            network = network_with(weight_sets(saved, architecture)[0], architecture, activation)
            network.pretrained_cfg["label_names"] = from_transformers.names_in(config)
            return network
        network = architecture.create(
            pretrained=True, pretrained_cfg_overlay={"hf_hub_id": from_hub} if from_hub else {}
        )
        if network.num_classes == 1:
            network = network_with(WeightSet("", network.state_dict(), {}), architecture, "none")
            network.had_one_logit = True
        return network


def from_checkpoint(name: str, checkpoint: Checkpoint, size: tuple[int, int] | None, activation: str) -> dict[str, Any]:
    """A network for each distinct set of weights, by the set's name."""
    name = _as_trained(name, checkpoint)
    if _is_onnx(name) or folder.library_of(config_of(name)) != "timm":
        raise ModelError(f"{name.removeprefix(LOCAL)} has its own weights. Leave out --checkpoint.")

    def as_timms() -> list[tuple[str, Any]]:
        architecture = _architecture(name, size, _arguments_in(checkpoint, name))
        sets = weight_sets(checkpoint, architecture)
        return [(weights.name, network_with(weights, architecture, activation)) for weights in sets]

    with _explained(f"{name} with {checkpoint.path}"):
        is_torchvisions = from_torchvision.is_torchvisions(name)
        if is_torchvisions and timm.is_model(name):  # then the weights decide
            has_its_aid = any("AuxLogits." in key for key in checkpoint.tensors)  # Inception's, which timm leaves out
            is_torchvisions = has_its_aid or not holds_the_body(checkpoint, _architecture(name, size, {}))
        networks = (
            from_torchvision.networks_in(name, checkpoint, size, activation, {}) if is_torchvisions else as_timms()
        )
    distinct = {(weights_hash(own), str(own.pretrained_cfg.get("arguments"))): (name, own) for name, own in networks}
    return dict(distinct.values())


def recorded(record: ModelRecord, bundled_at: Path) -> Any:
    """The network that a bundle was fitted on."""
    if record.bundled:
        return _with_hash(with_own_weights(f"{LOCAL}{bundled_at}"), record)
    with _explained(record.name):
        places = list(hub.places_to_try(record.name, record.hub_commit))
    problems = []
    for place, may_download in places:
        try:
            with hub.downloads(allowed=may_download):
                return _with_hash(with_own_weights(record.name, from_hub=place), record)
        except ModelError as error:
            problems.append(error)
    problem = next((error for error in problems if isinstance(error, _OtherWeightsError)), problems[-1])
    raise ModelError(
        f"{problem}\nThe bundle does not carry these weights. On a machine that has them, add them with "
        "`oodgate calibrate --bundle BUNDLE --bundle-weights --out NEW`."
    )


def pooling_of(network: Any) -> str:
    return "" if isinstance(network, Foreign) else timm.models.get_model_args(network).get("global_pool", "")


def weights_hash(network: torch.nn.Module) -> str:
    """Of the tensors' contents alone, so that a timm release that renames layers does not void a bundle."""
    if isinstance(network, from_onnx.OnnxNetwork):
        return network.sha256
    tensors = (t.contiguous() for t in network.state_dict().values() if t.is_floating_point())
    return hashlib.sha256(b"".join(sorted(hashlib.sha256(t.numpy().data).digest() for t in tensors))).hexdigest()


def _is_onnx(name: str) -> bool:
    return form_of(name, "fp32") == "ONNX"


def _with_hash(network: Any, record: ModelRecord) -> Any:
    found = weights_hash(network)
    if found != record.weights_sha256:
        raise _OtherWeightsError(
            f"The weights of {record.name} have the hash {found}, but the bundle was fitted on "
            f"{record.weights_sha256}. Its threshold does not hold for other weights."
        )
    return network


def _architecture(name: str, size: tuple[int, int] | None, arguments: dict[str, Any]) -> Architecture:
    config = config_of(name)
    pooling = config.get("global_pool")
    if pooling == (config.get("model_args") or {}).get("global_pool"):
        pooling = None  # timm will use it, so a start need not build the network twice to find out
    if size or pooling:
        usual = Architecture(name, arguments).skeleton
        if size and usual.pretrained_cfg.get("fixed_input_size"):
            arguments = arguments | {"img_size": size[0] if size[0] == size[1] else size}
        if pooling and pooling != pooling_of(usual):  # timm writes this key, and never reads it
            arguments = {"global_pool": pooling} | arguments
    return Architecture(name, arguments)


def _as_trained(name: str, checkpoint: Checkpoint) -> str:
    """The name with the tag that training used, since preprocessing differs between an architecture's tags."""
    saved = checkpoint.setting("arch", "model_name", "model")
    if not (isinstance(saved, str) and timm.is_model(saved) and timm.is_model(name)):
        return name
    if saved.partition(".")[0] != name.partition(".")[0]:
        raise ModelError(f"{checkpoint.path} says that it holds {saved}, not {name}: give --model {saved}.")
    return name if "." in name else saved


def _arguments_in(checkpoint: Checkpoint, name: str) -> dict[str, Any]:
    """What the network was created with, as far as its trainer's options and its tensors show."""
    usual = Architecture(name, {}).skeleton
    arguments = {"global_pool": checkpoint.setting("gp", "global_pool"), "bn_eps": checkpoint.setting("bn_eps")}
    if "fc_norm.weight" not in usual.state_dict() and any(k.endswith("fc_norm.weight") for k in checkpoint.tensors):
        arguments["global_pool"] = arguments["global_pool"] or "avg"  # only a ViT that averages has this layer
    first = usual.pretrained_cfg["first_conv"]
    first_key = f".{first if isinstance(first, str) else first[0]}.weight"
    channels = [tensor.shape[1] for key, tensor in checkpoint.tensors.items() if f".{key}".endswith(first_key)]
    if channels and min(channels) < 8:
        arguments["in_chans"] = min(channels) if min(channels) != 3 else None
    extra = json.loads(json.dumps(checkpoint.setting("model_kwargs") or {}))
    arguments |= {key: value for key, value in extra.items() if not _NOT_ABOUT_SHAPE.fullmatch(key)}
    for key, value in arguments.items():
        blocks = value if isinstance(value, list) else [value]
        if _COUNTS_BLOCKS.fullmatch(key) and any(isinstance(n, int) and n > len(checkpoint.tensors) for n in blocks):
            raise ModelError(f"{checkpoint.path} asks for more {key} than it has weights for.")
    return {key: value for key, value in arguments.items() if value is not None}


@contextmanager
def _explained(source: str) -> Iterator[None]:
    try:
        yield
    except ModelError:
        raise
    except Exception as error:  # timm, torch and the hub client raise many types
        if isinstance(error, KeyError) and error.args == ("architecture",):
            raise ModelError(
                f"{source} is a transformers model. Write it to a folder with save_pretrained, and give that."
            ) from error
        raise ModelError(f"Cannot load {source}: {str(error)[:600] or type(error).__name__}") from error
