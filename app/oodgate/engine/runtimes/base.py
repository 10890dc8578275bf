"""What every runtime has in common."""

import itertools
from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor


class Encoded(NamedTuple):
    """A row for each image, on the runtime's device."""

    pooled: Tensor  # the input of the classifier's last layer
    stage: Tensor  # an earlier stage's channel means and spatial deviations
    maps: Tensor  # the last feature map, before pooling
    reference: Tensor  # the reference encoder's features; no columns if there is none

    @classmethod
    def of(cls, pooled: Tensor, stage: Tensor, maps: Tensor, reference: Tensor | None = None) -> Encoded:
        return cls(pooled, stage, maps, pooled[:, :0] if reference is None else reference)


class Runtime(ABC):
    name: str
    precision = "fp32"
    lanes = 1  # how many threads should be calling encode(), to keep the hardware busy
    torch_threads = 1  # for each of them

    def __init__(self, device: torch.device, batch_sizes: list[int]) -> None:
        """`batch_sizes` rise, and have one size for each separately compiled copy of the model."""
        self.device, self.batch_sizes = device, batch_sizes

    @property
    def batch_size(self) -> int:
        return self.batch_sizes[-1]

    @abstractmethod
    def encode(self, images: list[Tensor]) -> Encoded:
        """The features of at most `batch_size` images, each uint8 and height x width x 3."""


def stacked(images: list[Tensor], device: torch.device) -> Tensor:
    """One batch on the device. Neighbours that are on the CPU go up in one copy."""
    runs = itertools.groupby(images, key=lambda image: image.is_cpu)
    return torch.cat([torch.stack(list(run)).to(device) for _, run in runs])
