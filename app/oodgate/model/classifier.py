"""Loading a timm classifier with its real weights, its preprocessing and its class names."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import timm
import torch
from huggingface_hub import constants as hub_settings
from timm.models._hub import save_for_hf

from oodgate.bundle.manifest import MODEL_FOLDER, ModelRecord
from oodgate.bundle.reader import Bundle
from oodgate.errors import ModelError
from oodgate.imaging.preprocessing import Preprocessing
from oodgate.model.backbone import Backbone
from oodgate.model.labels import labels_of


@dataclass(frozen=True)
class Classifier:
    record: ModelRecord
    backbone: Backbone
    preprocessing: Preprocessing
    labels: list[str]
    label_ids: list[str]

    @classmethod
    def load(
        cls,
        name: str,
        checkpoint: Path | None = None,
        labels: list[str] | None = None,
        *,
        input_size: int | None = None,
        bit_depth: int | None = None,
    ) -> "Classifier":
        if not timm.is_model(name) and Path(name).is_dir():
            name = f"local-dir:{name}"
        network = _create(name, checkpoint, input_size)
        local = name.startswith("local-dir:")
        own_labels, label_ids = labels_of(network, published=not (local or checkpoint))
        if labels is not None and len(labels) != network.num_classes:
            raise ModelError(f"The labels file names {len(labels)} classes, but {name} has {network.num_classes}.")
        preprocessing = _preprocessing(network, input_size, bit_depth)
        record = ModelRecord(
            name=network.pretrained_cfg["architecture"] if local else name,
            weights_sha256=_weights_hash(network),
            bundled=bool(local or checkpoint or input_size),
        )
        return cls(record, _open_up(name, network, preprocessing), preprocessing, labels or own_labels, label_ids)

    @classmethod
    def from_bundle(cls, bundle: Bundle) -> "Classifier":
        manifest, record = bundle.manifest, bundle.manifest.model
        name = f"local-dir:{bundle.path / MODEL_FOLDER}" if record.bundled else record.name
        try:
            with _hub_offline():  # a restart must not wait for the hub, nor fail because the hub has newer weights
                network = _with_hash(name, record)
        except ModelError:
            network = _with_hash(name, record)
        backbone = _open_up(record.name, network, manifest.preprocessing)
        return cls(record, backbone, manifest.preprocessing, manifest.labels, manifest.label_ids)

    def save_weights(self, bundle_folder: Path) -> None:
        save_for_hf(self.backbone.network, str(bundle_folder / MODEL_FOLDER), safe_serialization=True)


@contextmanager
def _hub_offline() -> Iterator[None]:
    before, hub_settings.HF_HUB_OFFLINE = hub_settings.HF_HUB_OFFLINE, True
    try:
        yield
    finally:
        hub_settings.HF_HUB_OFFLINE = before


def _with_hash(name: str, record: ModelRecord) -> Any:
    network = _create(name)
    found = _weights_hash(network)
    if found != record.weights_sha256:
        raise ModelError(
            f"The weights of {record.name} have the hash {found}, but the bundle was fitted on "
            f"{record.weights_sha256}. Its threshold does not hold for other weights; fit again."
        )
    return network


def _create(name: str, checkpoint: Path | None = None, input_size: int | None = None) -> Any:
    """Every path either loads every weight or raises: timm's defaults would leave them random."""
    try:
        arguments = {}
        if input_size and timm.create_model(name, device="meta").pretrained_cfg.get("fixed_input_size"):
            arguments["img_size"] = input_size
        if checkpoint is None:
            network = timm.create_model(name, pretrained=True, **arguments)
        else:
            weights = timm.models.load_state_dict(str(checkpoint))
            network = timm.create_model(name, **arguments, **_shape_of(name, weights))
            network.load_state_dict(weights)
    except Exception as error:  # timm, torch and the hub client raise many types
        source = f"{name} with {checkpoint}" if checkpoint else name
        raise ModelError(f"Cannot load {source}: {str(error)[:600] or type(error).__name__}") from error
    if network.num_classes < 2:
        raise ModelError(f"{name} is not a classifier of two or more classes: it has {network.num_classes} outputs.")
    return network


def _shape_of(name: str, weights: dict[str, torch.Tensor]) -> dict[str, int]:
    """The class and channel counts that a checkpoint was trained with."""
    config = timm.create_model(name, device="meta").pretrained_cfg
    shape = {}
    for argument, key, axis in ("num_classes", "classifier", 0), ("in_chans", "first_conv", 1):
        layer = config[key] if isinstance(config[key], str) else config[key][0]
        if f"{layer}.weight" in weights:
            shape[argument] = weights[f"{layer}.weight"].shape[axis]
    if shape.get("in_chans") != 1:
        shape.pop("in_chans", None)
    return shape


def _preprocessing(network: Any, input_size: int | None, bit_depth: int | None) -> Preprocessing:
    config = timm.data.resolve_model_data_config(network)
    channels, height, width = config["input_size"]
    channels = getattr(network, "in_chans", channels)
    if channels not in (1, 3):
        raise ModelError(f"The model takes {channels} channels. Only greyscale and RGB models are supported.")
    mean, std = (
        tuple(v) if len(v) == channels else (sum(v) / len(v),) * channels for v in map(config.get, ("mean", "std"))
    )
    return Preprocessing(
        input_size or height,
        input_size or width,
        config["crop_pct"],
        config["crop_mode"],
        config["interpolation"],
        mean,
        std,
        bit_depth,
    )


def _open_up(name: str, network: Any, preprocessing: Preprocessing) -> Backbone:
    try:
        return Backbone(name, network, preprocessing)
    except (RuntimeError, AssertionError, AttributeError, TypeError, ValueError) as error:
        raise ModelError(
            f"{name} does not run on {preprocessing.width}x{preprocessing.height} images: {error}"
        ) from error


def _weights_hash(network: torch.nn.Module) -> str:
    """Of the tensors' contents alone, so that a timm release that renames layers does not void a bundle."""
    tensors = (t.contiguous() for t in network.state_dict().values() if t.is_floating_point())
    return hashlib.sha256(b"".join(sorted(hashlib.sha256(t.numpy().data).digest() for t in tensors))).hexdigest()
