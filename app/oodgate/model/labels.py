"""Class names: the model's own, or the user's."""

from pathlib import Path
from typing import Any

import msgspec
from timm.data import ImageNetInfo, infer_imagenet_subset

from oodgate.errors import ModelError


def labels_of(network: Any, *, published: bool) -> tuple[list[str], list[str]]:
    """Names to show, and the ids behind them where those differ."""
    config, indices = network.pretrained_cfg, range(network.num_classes)
    names = config.get("label_names")
    if isinstance(names, dict):
        names = [names.get(str(index), names.get(index, index)) for index in indices]
    if names and len(names) == len(indices):
        ids, descriptions = list(map(str, names)), config.get("label_descriptions") or {}
        return [descriptions.get(name, name) for name in ids], ids if descriptions else []
    # timm takes any 1,000-class model for ImageNet's. That is safe only for the weights that it publishes itself.
    from_timm = published and config.get("hf_hub_id", "timm/").startswith("timm/")
    subset = infer_imagenet_subset(network) if from_timm else None
    if subset:
        imagenet = ImageNetInfo(subset)
        return imagenet.label_descriptions(), imagenet.label_names()
    return list(map(str, indices)), []


def read_labels(path: Path) -> list[str]:
    """One name a line in class order, or a .json list."""
    try:
        text = path.read_text("utf-8-sig")
        if path.suffix.lower() == ".json":
            return msgspec.json.decode(text, type=list[str])
    except UnicodeDecodeError as error:
        raise ModelError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except msgspec.DecodeError as error:
        raise ModelError(f"{path} must be a JSON list of class names: {error}") from error
    if "\0" in text:
        raise ModelError(f"{path} is not UTF-8 text. Save it as UTF-8.")
    return [line.strip() for line in text.split("\n") if line.strip()]
