"""Class names: the model's own, its checkpoint's, or the user's."""

from typing import Any, NamedTuple

from oodgate.bundle.manifest import Manifest

# What trainers and configs call their list of classes.
NAME_KEYS = "class_to_idx", "idx_to_class", "id2label", "label2id", "classes", "class_names", "label_names", "labels"


class ClassNames(NamedTuple):
    labels: list[str]  # to show, in class order
    ids: list[str]  # other names by which the classes go, such as WordNet's; empty if there are none

    @classmethod
    def of(cls, manifest: Manifest) -> ClassNames:
        return cls(manifest.labels, manifest.label_ids)

    @property
    def are_numbers(self) -> bool:
        """Whether the classes have no names but their own numbers."""
        return all(label == str(index) for index, label in enumerate(self.labels))


def names_of(network: Any, *, published: bool) -> ClassNames:
    from timm.data import ImageNetInfo, infer_imagenet_subset  # here, since most users of this module need no timm

    config, indices = network.pretrained_cfg, range(network.num_classes)
    names = config.get("label_names")
    if isinstance(names, dict):
        names = [names.get(str(index), names.get(index, index)) for index in indices]
    if names and len(names) == len(indices):
        ids, descriptions = list(map(str, names)), config.get("label_descriptions") or {}
        return ClassNames([descriptions.get(name, name) for name in ids], ids if descriptions else [])
    # timm takes any 1,000-class model for ImageNet's. That is safe only for the weights that it publishes itself.
    from_timm = published and config.get("hf_hub_id", "timm/").startswith("timm/")
    subset = infer_imagenet_subset(network) if from_timm else None
    if subset:
        imagenet = ImageNetInfo(subset)
        return ClassNames(imagenet.label_descriptions(), imagenet.label_names())
    return ClassNames(list(map(str, indices)), [])


def names_from(value: object) -> ClassNames | None:
    """From a list, or a mapping between numbers and names in either direction. None if it is neither."""
    if isinstance(value, dict):
        inverted = in_class_order(list(value.values()), list(value))
        by_key = in_class_order(list(value), list(value.values()))
        # In {"1": 0, "2": 1} both sides are numbers, and the integers are the classes.
        value = inverted if inverted and all(isinstance(item, int) for item in value.values()) else by_key or inverted
    if not isinstance(value, list) or not value:
        return None
    if all(isinstance(item, str | int) for item in value):
        return ClassNames([str(item).strip() for item in value], [])
    if all(isinstance(item, list) and len(item) == 2 for item in value):  # as in imagenet_class_index.json
        return ClassNames([str(label) for _, label in value], [str(name) for name, _ in value])
    return None


def in_class_order(numbers: list[Any], items: list[Any]) -> list[Any] | None:
    """The items by their numbers, if those count each class once from 0 or from 1."""
    digits = [str(number).removesuffix(".0") for number in numbers]
    if not all(number.isdecimal() and len(number) < 10 for number in digits):
        return None
    by_number = dict(zip(map(int, digits), items, strict=True))
    for first in 0, 1:
        wanted = range(first, first + len(items))
        if by_number.keys() == set(wanted):
            return [by_number[number] for number in wanted]
    return None
