"""Another library's classifier, with as much of timm's interface as the backbone needs."""

import json
import math
from pathlib import Path
from typing import Any

from safetensors.torch import save_model
from torch import Tensor, nn

from oodgate.model.folder import CONFIG, WEIGHTS

_MOST_PARTS = 10  # a module with more holds its blocks directly, as Inception does
IMAGENET_INPUT = {
    "input_size": (3, 224, 224),
    "mean": (0.485, 0.456, 0.406),
    "std": (0.229, 0.224, 0.225),
    "crop_pct": 0.875,
    "crop_mode": "center",
    "interpolation": "bilinear",
}


class Foreign(nn.Module):
    """It runs whole in `forward_features`, so it has no last map to draw a heat map from."""

    library: str
    stated: tuple[str, ...] = ()  # the settings of the preprocessing that are the model's own, and not just usual

    def __init__(self, model: nn.Module, num_classes: int, config: dict[str, Any]) -> None:
        """`config` has timm's keys: `architecture`, the preprocessing, and any `label_names`."""
        super().__init__()
        self.model, self.num_classes, self.pretrained_cfg = model, num_classes, config

    def forward(self, inputs: Tensor) -> Tensor:
        return first_of(self.model(inputs))

    def forward_features(self, inputs: Tensor) -> Tensor:
        return self(inputs)

    def forward_head(self, logits: Tensor) -> Tensor:
        return logits

    def earlier_stage(self, inputs: Tensor) -> tuple[nn.Module | None, int]:
        """Returns one of the network's outermost repeated blocks, and its number of channels."""
        outputs: list[tuple[nn.Module, Any]] = []
        hooks = [
            block.register_forward_hook(lambda block, _, output: outputs.append((block, first_of(output))))
            for block in _blocks(self.model)
        ]
        self(inputs)
        for hook in hooks:
            hook.remove()
        return stage_among([(block, output.shape) for block, output in outputs if isinstance(output, Tensor)])

    def save(self, folder: Path, config: dict[str, Any]) -> None:
        """Writes a folder that `--model` takes. `config` has the preprocessing and the names that are to be kept."""
        self._save_weights(folder)
        own = {"library": self.library, "architecture": self.pretrained_cfg["architecture"]}
        (folder / CONFIG).write_text(json.dumps(self._own_config() | own | config, indent=2))

    def _save_weights(self, folder: Path) -> None:
        save_model(self.model, str(folder / WEIGHTS))

    def _own_config(self) -> dict[str, Any]:
        return {}


def first_of(output: Any) -> Any:
    """Some modules return a tuple or a record, with what matters first."""
    return output[0] if isinstance(output, tuple | dict) else output


def stage_among[T](blocks: list[tuple[T, Any]]) -> tuple[T | None, int]:
    """From blocks and their outputs' shapes, picks the last before the map's last shrinking, with its channels.

    Where the map never shrinks, as in a ViT, it picks the one three quarters along.
    """
    sized = [
        (block, _channels(shape), math.prod(shape[1:]) // _channels(shape)) for block, shape in blocks if len(shape) > 2
    ]
    sized = [(block, channels, places) for block, channels, places in sized if places > 1]
    if len(sized) < 2:
        return None, 0
    larger = [own for own in sized if own[2] > 1.5 * sized[-1][2]]
    block, channels, _ = larger[-1] if larger else sized[min(len(sized) - 2, 3 * len(sized) // 4)]
    return block, channels


def _channels(shape: Any) -> int:
    """Tokens have theirs last. A map's two sides are the pair that is more alike."""
    is_last = len(shape) == 3 or abs(math.log(shape[1] / shape[2])) < abs(math.log(shape[2] / shape[3]))
    return shape[-1 if is_last else 1]


def _blocks(module: nn.Module) -> list[nn.Module]:
    children = list(module.children())
    if isinstance(module, nn.Sequential | nn.ModuleList) or len(children) > _MOST_PARTS:
        return children
    return [block for child in children for block in _blocks(child)]
