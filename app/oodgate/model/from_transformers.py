"""A folder from transformers' `save_pretrained`, in one of its own architectures."""

import importlib.util
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from oodgate.errors import ModelError
from oodgate.model.foreign import IMAGENET_INPUT, Foreign

_PROCESSOR = "preprocessor_config.json"
_FILTERS = "nearest", "lanczos", "bilinear", "bicubic", "box", "hamming"  # by Pillow's numbers
_PROBE_HEIGHT, _PROBE_WIDTH = 1024, 1536


class TransformersNetwork(Foreign):
    library = "transformers"
    model: Any

    def _save_weights(self, folder: Path) -> None:
        self.model.save_pretrained(folder)

    def _own_config(self) -> dict[str, Any]:
        return self.model.config.to_diff_dict()


def network_in(folder: Path, config: dict[str, Any]) -> Foreign:
    if not importlib.util.find_spec("transformers"):
        raise ModelError(f"{folder} is a transformers model, which needs: pip install 'oodgate[transformers]'")
    import transformers

    transformers.utils.logging.disable_progress_bar()
    safely = {"local_files_only": True, "trust_remote_code": False}
    model, loading = transformers.AutoModelForImageClassification.from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True, **safely
    )
    if missing := sorted(loading["missing_keys"]):
        raise ModelError(f"{folder} has no weights for {', '.join(missing[:3])}, so it is not a whole classifier.")
    if model.config.problem_type in ("multi_label_classification", "regression"):
        raise ModelError(f"{folder} was trained for {model.config.problem_type}, and a gate needs one class an image.")
    stated = config.get("pretrained_cfg", {})  # as we save it
    if not stated and (folder / _PROCESSOR).exists():
        stated = _what_it_does(transformers.AutoImageProcessor.from_pretrained(folder, **safely))
    side = config.get("image_size", 224)
    size = config.get("num_channels", 3), *(side if isinstance(side, list) else (side, side))
    own = {"architecture": config["model_type"], "input_size": size, "label_names": names_in(config)}
    network = TransformersNetwork(model, model.config.num_labels, IMAGENET_INPUT | own | stated)
    network.stated = tuple(stated)
    return network


def names_in(config: dict[str, Any]) -> Any:
    """Returns the config's class names, unless they are only those that transformers makes up."""
    names = config.get("label_names") or config.get("id2label") or {}
    listed = names.values() if isinstance(names, dict) else names
    return None if all(str(name).startswith("LABEL_") for name in listed) else names


def _what_it_does(processor: Any) -> dict[str, Any]:
    """Each processor reads its settings in its own way, so they are measured from what it makes of simple images."""

    def processed(red: Any, green: Any, blue: Any) -> Any:
        planes = [np.broadcast_to(plane, (_PROBE_HEIGHT, _PROBE_WIDTH)) for plane in (red, green, blue)]
        image = Image.fromarray(np.dstack(planes).round().astype(np.uint8))
        return np.asarray(processor(image, return_tensors="pt")["pixel_values"][0], float)

    black, white, red = (processed(*colour).mean((1, 2)) for colour in ((0, 0, 0), (255, 255, 255), (255, 0, 0)))
    std = 1 / (white - black)
    across = np.linspace(0, 255, _PROBE_WIDTH)
    ramps = processed(across, np.linspace(0, 255, _PROBE_HEIGHT)[:, None], across)
    _, height, width = ramps.shape
    # A ramp from 0 to 1 rises by one step a pixel, so its slope gives the size that the image was resized to.
    scaled_width, scaled_height = (
        1 / np.polyfit(range(len(ramp)), ramp, 1)[0] for ramp in (ramps[0].mean(0) * std[0], ramps[1].mean(1) * std[1])
    )
    return {
        "input_size": ramps.shape,
        "mean": (-black * std).round(6).clip(0).tolist(),
        "std": std.round(8).tolist(),
        "crop_pct": height / round(scaled_height),
        "crop_mode": "squash" if abs(scaled_width / width - scaled_height / height) < 0.05 else "center",
        "interpolation": _FILTERS[int(processor.resample)],
        "channel_order": "rgb" if (red - black).argmax() == 0 else "bgr",
    }
