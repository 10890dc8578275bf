"""A frozen, general encoder that gives the detectors a second opinion.

Fine-tuning throws away much of what tells an unknown class from a known one, and a general encoder keeps it.
"""

from pathlib import Path
from typing import Any

import msgspec
import timm
import torch
from timm.models import save_for_hf
from timm.models.vision_transformer import Block, VisionTransformer
from torch import Tensor, nn
from torch.nn import functional

from oodgate.bundle.manifest import ModelRecord
from oodgate.errors import ModelError
from oodgate.model import hub, networks
from oodgate.model.foreign import Foreign

_DEFAULT = "vit_small_patch14_dinov2.lvd142m"
_DEFAULT_SIDE = 168  # half the work of 224. Anything smaller, or with fewer blocks, catches far fewer unknowns.
_LARGEST_SIDE = 224  # DINOv2 is published at 518, which has five times the patches


class Reference(nn.Module):
    """From the classifier's own crop to one feature vector."""

    mean: Tensor
    std: Tensor

    def __init__(self, network: Any, record: ModelRecord) -> None:
        super().__init__()
        config = timm.data.resolve_model_data_config(network)
        channels, height, width = config["input_size"]
        if channels != 3:
            raise ModelError(f"The reference must take RGB images, and {record.name} takes {channels} channels.")
        self.record, self.size = record, (height, width)
        self.filter, side = "bicubic" if record.side else "bilinear", record.side or _LARGEST_SIDE
        is_fixed, is_vit = network.pretrained_cfg.get("fixed_input_size"), isinstance(network, VisionTransformer)
        if max(self.size) > side and (not is_fixed or is_vit):
            self.size = side, side
            if is_fixed:  # after hashing, since resampled weights can differ between processors
                network.set_input_size(img_size=self.size)
        if is_vit and network.global_pool == "token" and type(network.blocks[-1]) is Block:
            network.blocks[-1].mlp.register_forward_pre_hook(_class_token_only)
        self.network = network.eval().requires_grad_(False)
        self.register_buffer("mean", 255 * torch.tensor(config["mean"]).view(1, -1, 1, 1))
        self.register_buffer("std", 255 * torch.tensor(config["std"]).view(1, -1, 1, 1))

    @classmethod
    def load(cls, given: str | None, bundled_at: Path, *, bundle_weights: bool = False) -> Reference:
        """With no name it is the default one. A local folder's weights are always saved at `bundled_at`."""
        name = networks.timm_name(given or _DEFAULT)
        network, local = networks.with_own_weights(name), name.startswith(networks.LOCAL)
        if isinstance(network, Foreign):
            raise ModelError(f"The reference must be a timm model, and {given} is not.")
        own_name = network.pretrained_cfg["architecture"] if local else name
        record = ModelRecord(
            own_name,
            networks.weights_hash(network),
            bundled=False,
            hub_commit=hub.commit_just_loaded(name),
            side=0 if given else _DEFAULT_SIDE,
        )
        return cls(network, save_reference(network, record, bundled_at) if local or bundle_weights else record)

    @classmethod
    def recorded(cls, record: ModelRecord, bundled_at: Path) -> Reference:
        return cls(networks.recorded(record, bundled_at), record)

    def forward(self, pixels: Tensor, dtype: torch.dtype) -> Tensor:
        """`pixels` are uint8 NHWC, and `dtype` is that of the network's weights."""
        inputs = (pixels.permute(0, 3, 1, 2).float() - self.mean) / self.std
        if inputs.shape[2:] != self.size:
            inputs = functional.interpolate(inputs, self.size, mode=self.filter, antialias=True)
        features = self.network.forward_features(inputs.to(dtype))
        return self.network.forward_head(features, pre_logits=True).flatten(1).float()


def _class_token_only(_layer: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor:
    """Nothing reads the last block's other tokens, so their share of the work is left out."""
    return inputs[0][:, :1]


def save_reference(network: Any, record: ModelRecord, folder: Path) -> ModelRecord:
    """Returns the record that says so. The network must be as it was published, and not yet resized."""
    save_for_hf(network, str(folder), safe_serialization=True)
    return msgspec.structs.replace(record, bundled=True)
