"""A network as a function from pixels to the tensors that detectors need."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from oodgate.errors import ModelError
from oodgate.imaging.colour import LUMA
from oodgate.imaging.preprocessing import Preprocessing
from oodgate.model.foreign import Foreign, first_of
from oodgate.model.reference import Reference
from oodgate.model.samples import relative_error, sample_pixels
from oodgate_detectors.features import Head


class Normaliser(nn.Module):
    """From uint8 NHWC pixels in RGB to a network's input, in fp32."""

    mean: Tensor
    std: Tensor
    luma: Tensor

    def __init__(self, preprocessing: Preprocessing) -> None:
        super().__init__()
        self.register_buffer("mean", 255 * torch.tensor(preprocessing.mean).view(1, -1, 1, 1))
        self.register_buffer("std", 255 * torch.tensor(preprocessing.std).view(1, -1, 1, 1))
        self.register_buffer("luma", torch.tensor(LUMA).view(1, 3, 1, 1))
        self.is_bgr = preprocessing.channel_order == "bgr"

    def forward(self, pixels: Tensor) -> Tensor:
        inputs = pixels.permute(0, 3, 1, 2).float()
        if self.mean.shape[1] == 1:
            inputs = (inputs * self.luma).sum(1, keepdim=True)
        elif self.is_bgr:
            inputs = inputs.flip(1)
        return (inputs - self.mean) / self.std


class Backbone(nn.Module):
    """Takes z at the input of the last linear layer, or layers, whatever the kind of head before them.

    It hooks a copy of the network. The hooks write to the instance, so only one thread may be inside it at a time.
    """

    def __init__(self, name: str, network: Any, preprocessing: Preprocessing) -> None:
        super().__init__()
        self.reference: Reference | None = None
        self.network = network = copy.deepcopy(network).eval().requires_grad_(False)
        self.normaliser, self.dtype = Normaliser(preprocessing), torch.float32
        self._head_inputs: list[Tensor] = []
        self._stage_statistics: list[Tensor] = []

        inputs = self.normalise(sample_pixels(preprocessing, 2))
        found = network.earlier_stage(inputs) if isinstance(network, Foreign) else _earlier_stage(network)
        stage, self._stage_channels = found
        if stage is not None:
            stage.register_forward_hook(self._keep_stage)
        layers, self.head = _find_head(name, network, inputs)
        for layer in layers:
            layer.register_forward_pre_hook(self._keep_head_input)
        self.eval()

    def normalise(self, pixels: Tensor) -> Tensor:
        return self.normaliser(pixels).to(self.dtype)

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        """Turns uint8 NHWC pixels into z, the earlier stage's statistics, the last map and any reference's features."""
        maps, pooled = self._run(self.normalise(pixels))
        stage = self._stage_statistics[-1] if self._stage_statistics else pooled[:, :0]
        own = pooled, stage, maps if isinstance(maps, Tensor) else pooled
        return own if self.reference is None else (*own, self.reference(pixels, self.dtype))

    def cast(self, dtype: torch.dtype) -> None:
        """Makes the networks compute in this type. Pixels are still scaled in fp32."""
        self.dtype = dtype
        self.network.to(dtype, memory_format=torch.channels_last)
        if self.reference is not None:
            self.reference.network.to(dtype, memory_format=torch.channels_last)

    def logits(self, inputs: Tensor) -> Tensor:
        return self.head(self._run(inputs)[1])

    def pool(self, maps: Any) -> Tensor:
        self._head_inputs = []
        self.network.forward_head(maps)
        return torch.cat(self._head_inputs, 1).float()

    def _run(self, inputs: Tensor) -> tuple[Any, Tensor]:
        """Returns the last map and z. Another library's network reaches its last layer within the first call."""
        self._head_inputs, self._stage_statistics = [], []
        maps = self.network.forward_features(inputs)
        self.network.forward_head(maps)
        return maps, torch.cat(self._head_inputs, 1).float()

    def _keep_head_input(self, _layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        self._head_inputs.append(inputs[0].flatten(1))

    def _keep_stage(self, _stage: nn.Module, _inputs: object, output: object) -> None:
        output = first_of(output)
        if not isinstance(output, Tensor) or output.ndim < 3:
            return
        channels_last = output.ndim == 3 or getattr(self.network, "output_fmt", "") == "NHWC"
        if output.shape[-1 if channels_last else 1] != self._stage_channels:
            channels_last = not channels_last
        places = tuple(range(1, output.ndim - 1) if channels_last else range(2, output.ndim))
        values = output.float()
        mean = values.mean(places, keepdim=True)
        deviation = (values - mean).square().mean(places).sqrt()
        self._stage_statistics = [torch.cat([mean.flatten(1), deviation], 1)]


def _earlier_stage(network: Any) -> tuple[nn.Module | None, int]:
    """Returns the stage three quarters down timm's list, which is the last but one in most convolutional networks."""
    stages = list(getattr(network, "feature_info", ()))
    if len(stages) < 2:
        return None, 0
    stage = stages[min(len(stages) - 2, 3 * len(stages) // 4)]
    return dict(network.named_modules()).get(stage["module"]), stage["num_chs"]


def _find_head(name: str, network: Any, inputs: Tensor) -> tuple[list[nn.Module], Head]:
    """Returns the last one, two or three linear layers whose mean is the model's own logits, joined as one."""
    calls: list[tuple[Any, Tensor]] = []
    logits = network(inputs)
    hooks = [
        layer.register_forward_pre_hook(lambda layer, given: calls.append((layer, given[0].flatten(1))))
        for layer in network.modules()
        if isinstance(layer, nn.Linear | nn.Conv2d) and len(layer.weight) == network.num_classes
    ]
    network.forward_head(network.forward_features(inputs))
    for hook in hooks:
        hook.remove()
    for count in range(1, min(3, len(calls)) + 1):
        layers, given = zip(*calls[-count:], strict=True)
        weight = torch.cat([layer.weight.flatten(1) for layer in layers], 1) / count
        biases = (layer.bias for layer in layers if layer.bias is not None)
        head, pooled = Head(weight, sum(biases, torch.zeros(len(weight))) / count), torch.cat(given, 1)
        if pooled.shape[1] == weight.shape[1] and relative_error(head(pooled), logits) < 1e-4:
            return list(layers), head
    raise ModelError(f"{name} is not supported: its logits are not a linear function of one feature vector.")
