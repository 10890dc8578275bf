"""ODIN: -max softmax(l / T), after one signed-gradient step on the input towards more confidence.

l is the vector of logits, and T is a temperature.
It needs the network and a backward pass, so it is no `Detector`: it can be evaluated but cannot serve.

Liang, Li and Srikant, 2018: https://arxiv.org/abs/1706.02690
"""

from collections.abc import Callable

import torch
from torch import Tensor

TEMPERATURE, STEP = 1000.0, 0.0014


def odin(network: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
    """`inputs` are normalised images, and the step is in their units."""
    with torch.enable_grad():
        inputs = inputs.clone().requires_grad_()
        confidence = (network(inputs) / TEMPERATURE).log_softmax(1).amax(1)
        (gradient,) = torch.autograd.grad(confidence.sum(), inputs)
    with torch.no_grad():
        return -(network(inputs + STEP * gradient.sign()).double() / TEMPERATURE).softmax(1).amax(1)
