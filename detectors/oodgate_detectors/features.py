"""What a detector sees of a batch of images."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

_NO_FEATURES = torch.empty(0, 0)


@dataclass(frozen=True)
class Head:
    """The classifier's last linear layer."""

    weight: Tensor
    bias: Tensor

    def __call__(self, pooled: Tensor) -> Tensor:
        return functional.linear(pooled, self.weight, self.bias)

    def double(self) -> Head:
        return Head(self.weight.double(), self.bias.double())

    @cached_property
    def origin(self) -> Tensor:
        """The point at which every logit is zero, in float64."""
        # float32 weights that are dependent in truth still have tiny singular values, which must not be inverted.
        return -torch.linalg.pinv(self.weight.double(), rtol=1e-6) @ self.bias.double()


@dataclass(frozen=True)
class Features:
    pooled: Tensor  # the input of the last linear layer, one row an image
    stage: Tensor  # an earlier stage's channel means, then its spatial deviations; no columns if the model has none
    head: Head
    reference: Tensor = _NO_FEATURES  # a second, general encoder's; empty if there is none

    def __len__(self) -> int:
        return len(self.pooled)

    def __getitem__(self, rows: Tensor | slice | list[int]) -> Features:
        reference = self.reference[rows] if self.reference.numel() else _NO_FEATURES
        return Features(self.pooled[rows], self.stage[rows], self.head, reference)

    @cached_property
    def logits(self) -> Tensor:
        return self.head(self.pooled)

    @cached_property
    def log_p(self) -> Tensor:
        return self.logits.log_softmax(1)

    @cached_property
    def unit(self) -> Tensor:
        return functional.normalize(self.pooled)

    @cached_property
    def reference_unit(self) -> Tensor:
        return functional.normalize(self.reference)

    def once(self, function: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
        """Returns the function's result, which is kept for other detectors that ask with the very same tensors."""
        key = function, *tensors
        if key not in self._results:
            self._results[key] = function(*tensors)
        return self._results[key]

    @cached_property
    def _results(self) -> dict[object, Tensor]:
        return {}
