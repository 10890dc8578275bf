"""A model folder's config.json, checked for whatever timm would pass over in silence."""

import re
from pathlib import Path
from typing import Any

import msgspec

from oodgate.errors import ModelError
from oodgate.text_files import read_text

CONFIG, WEIGHTS = "config.json", "model.safetensors"
NOT_TIMM = "is a transformers model, and oodgate serves timm's: convert its weights, or fine-tune the timm model."

_LIKE_PREPROCESSING = re.compile(
    r"(^|_)(mean|std|crop)(_|$)|(^|input_?|img_?|image_?)(size|shape|width|height)$"
    r"|interpol|resize|resample|rescale|resolution|normali[sz]|transforms?$|preprocess|data_config",
    re.IGNORECASE,
)


def read_config(folder: Path) -> dict[str, Any]:
    path = folder / CONFIG
    if not path.exists():
        raise ModelError(f"{folder} has no {CONFIG}: give the architecture as --model, and the file as --checkpoint.")
    try:
        config = msgspec.json.decode(read_text(path), type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError) as error:
        raise ModelError(f"{path} is not a JSON object: {error}") from error
    if "architecture" not in config and config.keys() & {"model_type", "architectures"}:
        raise ModelError(f"{folder} {NOT_TIMM}")
    if "architecture" not in config:
        raise ModelError(f'{path} must name a timm "architecture".')
    used = config.get("pretrained_cfg", config)
    ignored = [key for key, value in config.items() if _LIKE_PREPROCESSING.search(key) and used.get(key) != value]
    if ignored:
        raise ModelError(
            f'timm would ignore {", ".join(ignored)} in {path}. Preprocessing goes inside "pretrained_cfg", as '
            "input_size, mean, std, crop_pct, crop_mode and interpolation."
        )
    return config
