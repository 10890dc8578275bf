"""What a detector sees of a batch of images."""

from dataclasses import dataclass
from functools import cached_property

from torch import Tensor
from torch.nn import functional


@dataclass(frozen=True)
class Head:
    """The classifier's last linear layer."""

    weight: Tensor
    bias: Tensor

    def __call__(self, pooled: Tensor) -> Tensor:
        return functional.linear(pooled, self.weight, self.bias)

    def double(self) -> "Head":
        return Head(self.weight.double(), self.bias.double())


@dataclass(frozen=True)
class Features:
    pooled: Tensor  # the input of the last linear layer, one row an image
    stage: Tensor  # an earlier stage's channel means, then its spatial deviations; no columns if the model has none
    head: Head

    def __len__(self) -> int:
        return len(self.pooled)

    def __getitem__(self, rows: Tensor | slice | list[int]) -> "Features":
        return Features(self.pooled[rows], self.stage[rows], self.head)

    @cached_property
    def logits(self) -> Tensor:
        return self.head(self.pooled)

    @cached_property
    def log_p(self) -> Tensor:
        return self.logits.log_softmax(1)

    @cached_property
    def unit(self) -> Tensor:
        return functional.normalize(self.pooled)
