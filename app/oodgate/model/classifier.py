"""A classifier with its real weights, its preprocessing and its class names."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
from timm.models import save_for_hf
from torch import nn

from oodgate.bundle.manifest import MODEL_FOLDER, REFERENCE_FOLDER, ModelRecord
from oodgate.bundle.reader import Bundle
from oodgate.errors import ModelError
from oodgate.imaging.preprocessing import Preprocessing
from oodgate.model import hub, networks
from oodgate.model.backbone import Backbone
from oodgate.model.checkpoint import Checkpoint
from oodgate.model.foreign import Foreign
from oodgate.model.heads import RebuiltHead
from oodgate.model.inputs import InputSettings
from oodgate.model.keys import network_key
from oodgate.model.labels import NAME_KEYS, ClassNames, names_from, names_of
from oodgate.model.reference import Reference
from oodgate_detectors.features import Head

_CHANNEL_ORDER = "channel_order"


@dataclass(frozen=True)
class ModelSource:
    """What a user says of their model."""

    name: str
    checkpoint: Path | None = None
    names: ClassNames | None = None
    inputs: dict[str, Any] = field(default_factory=dict)  # fields of InputSettings
    head_activation: str = "relu"


@dataclass(frozen=True)
class Classifier:
    record: ModelRecord
    backbone: Backbone
    preprocessing: Preprocessing
    names: ClassNames
    is_the_users: bool = False  # and not a published one, whose set-up is known to be right
    unsure: tuple[str, ...] = ()  # the settings of the preprocessing that are worth trying otherwise

    @classmethod
    def load(cls, name: str, checkpoint: Path | None = None, **inputs: Any) -> Classifier:
        """For a model that has one set of weights."""
        (classifier,) = cls.load_each(ModelSource(name, checkpoint, inputs=inputs))
        return classifier

    @classmethod
    def load_each(cls, source: ModelSource) -> list[Classifier]:
        """One for each set of weights that the source holds."""
        name = networks.timm_name(source.name)
        checkpoint = Checkpoint.read(source.checkpoint) if source.checkpoint else None
        inputs = InputSettings.checked(source.inputs, checkpoint)
        if checkpoint:
            found = networks.from_checkpoint(name, checkpoint, inputs.height_and_width, source.head_activation)
        else:
            found = {"": networks.with_own_weights(name, inputs.height_and_width)}

        local, classifiers = name.startswith(networks.LOCAL), []
        stored_order = networks.config_of(name).get(_CHANNEL_ORDER)
        for weights, network in found.items():
            if network.num_classes < 2:
                raise ModelError(f"{name} is not a classifier: it has no last layer.")
            is_foreign = isinstance(network, Foreign)
            is_the_users = bool(local or checkpoint or is_foreign)
            published = not (is_the_users or hasattr(network, "had_one_logit"))
            guessed = _guessed(inputs, network, has_config=local or not is_the_users)
            record = ModelRecord(
                name=network.pretrained_cfg["architecture"] if local or is_foreign else name,
                weights_sha256=networks.weights_hash(network),
                bundled=not published or inputs.input_size is not None,
                weights=weights if len(found) > 1 else "",
                pooling=networks.pooling_of(network),
                head=", ".join(type(layer).__name__ for layer in _rebuilt_head(network)),
                hub_commit="" if is_the_users else hub.commit_just_loaded(name),
                guessed=guessed,
            )
            preprocessing = inputs.preprocessing(network, stored_order)
            names = _class_names(network, source, checkpoint, published=published)
            says_its_order = not is_the_users or inputs.channel_order or stored_order or is_foreign
            unsure = guessed if says_its_order else (*guessed, _CHANNEL_ORDER)
            backbone = _open_up(name, network, preprocessing)
            classifiers.append(cls(record, backbone, preprocessing, names, is_the_users, unsure))
        return classifiers

    @classmethod
    def from_bundle(cls, bundle: Bundle) -> Classifier:
        manifest, record = bundle.manifest, bundle.manifest.model
        network = networks.recorded(record, bundle.path / MODEL_FOLDER)
        backbone = _open_up(record.name, network, manifest.preprocessing)
        if manifest.reference:
            backbone.reference = Reference.recorded(manifest.reference, bundle.path / REFERENCE_FOLDER)
        return cls(record, backbone, manifest.preprocessing, ClassNames.of(manifest))

    @property
    def head(self) -> Head:
        return self.backbone.head

    @property
    def export_key(self) -> str:
        return network_key(self.backbone, self.preprocessing)

    @property
    def reference_record(self) -> ModelRecord | None:
        return self.backbone.reference.record if self.backbone.reference else None

    def save_weights(self, bundle_folder: Path) -> ModelRecord:
        """As a folder that `--model` takes too. Returns the record that says so."""
        network, preprocessing = self.backbone.network, self.preprocessing
        config: dict[str, Any] = {"label_names": self.names.labels}
        if preprocessing.channel_order != "rgb":
            config[_CHANNEL_ORDER] = preprocessing.channel_order
        head = _rebuilt_head(network)
        if isinstance(head, RebuiltHead):
            config[networks.ACTIVATION_KEY] = head.activation
        size = len(preprocessing.mean), preprocessing.height, preprocessing.width
        data_config = msgspec.structs.asdict(preprocessing) | {"input_size": size}
        folder = bundle_folder / MODEL_FOLDER
        if isinstance(network, Foreign):
            folder.mkdir(exist_ok=True)
            network.save(folder, config | {"pretrained_cfg": data_config})
        else:
            save_for_hf(network, str(folder), config, safe_serialization=True, data_config=data_config)
        return msgspec.structs.replace(self.record, bundled=True)


def _guessed(inputs: InputSettings, network: Any, *, has_config: bool) -> tuple[str, ...]:
    if isinstance(network, Foreign):
        return tuple(name for name in inputs.unstated if name not in network.stated)
    return () if has_config else inputs.unstated


def _rebuilt_head(network: Any) -> nn.Sequential:
    """Empty where the last layer is timm's own."""
    return next((module for module in network.modules() if isinstance(module, RebuiltHead)), nn.Sequential())


def _class_names(network: Any, source: ModelSource, checkpoint: Checkpoint | None, *, published: bool) -> ClassNames:
    count, given = network.num_classes, source.names
    in_checkpoint = (names_from(checkpoint.setting(key)) for key in NAME_KEYS) if checkpoint else ()
    own = next((names for names in in_checkpoint if names and len(names.labels) == count), None)
    own = own or names_of(network, published=published)
    if given is None:
        return own
    if len(given.labels) != count:
        raise ModelError(f"The labels file names {len(given.labels)} classes, but {source.name} has {count}.")
    if given.labels != own.labels and sorted(given.labels) == sorted(own.labels) and not own.are_numbers:
        raise ModelError(
            "The labels file has the model's own class names in another order. Leave out --labels to use the model's: "
            + ", ".join(own.labels[:50])
        )
    return ClassNames(given.labels, given.ids or own.ids or ([] if own.are_numbers else own.labels))


def _open_up(name: str, network: Any, preprocessing: Preprocessing) -> Backbone:
    try:
        return Backbone(name, network, preprocessing)
    except (RuntimeError, AssertionError, AttributeError, TypeError, ValueError) as error:
        raise ModelError(
            f"{name} does not run on {preprocessing.width}x{preprocessing.height} images: {error}"
        ) from error
