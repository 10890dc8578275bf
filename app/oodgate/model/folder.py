"""A model folder's config.json, checked for whatever timm would pass over in silence."""

import re
from pathlib import Path
from typing import Any

import msgspec

from oodgate.errors import ModelError
from oodgate.model.checkpoint import UNMERGED_ADAPTER
from oodgate.text_files import read_text

CONFIG, WEIGHTS = "config.json", "model.safetensors"
TIMM_IN_TRANSFORMERS = "timm_wrapper"

_GIVE_BOTH = "give the architecture as --model, and the file as --checkpoint"
_LIKE_PREPROCESSING = re.compile(
    r"(^|_)(mean|std|crop)(_|$)|(^|input_?|img_?|image_?)(size|shape|width|height)$"
    r"|interpol|resize|resample|rescale|resolution|normali[sz]|transforms?$|preprocess|data_config",
    re.IGNORECASE,
)


def read_config(folder: Path) -> dict[str, Any]:
    path = folder / CONFIG
    if (folder / "adapter_config.json").exists() and not path.exists():
        raise ModelError(f"{folder} {UNMERGED_ADAPTER}")
    if not path.exists():
        inner = sorted(folder.glob(f"checkpoint-*/{CONFIG}"))
        advice = f"give one of its checkpoints, such as {inner[-1].parent}" if inner else _GIVE_BOTH
        raise ModelError(f"{folder} has no {CONFIG}: {advice}.")
    try:
        config = msgspec.json.decode(read_text(path), type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError) as error:
        raise ModelError(f"{path} is not a JSON object: {error}") from error
    if library_of(config) != "timm":
        return config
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


def library_of(config: dict[str, Any]) -> str:
    """We name it in the folders that we save, and transformers' own have a model type."""
    is_transformers = (
        config.get("model_type", TIMM_IN_TRANSFORMERS) != TIMM_IN_TRANSFORMERS and "architecture" not in config
    )
    return config.get("library") or ("transformers" if is_transformers else "timm")


def weights_in(folder: Path) -> Path:
    return next(
        (folder / name for name in (WEIGHTS, "pytorch_model.bin") if (folder / name).exists()), folder / WEIGHTS
    )
