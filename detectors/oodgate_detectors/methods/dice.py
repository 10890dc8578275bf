"""DICE: -logsumexp(W' z + b), where W' keeps only the weights that contribute most.

z is the feature vector before the last linear layer, and W and b are that layer's weights and bias.
The contribution of W[c, j] is W[c, j] * mean(z[j]) over the fit set, and those under a percentile become zero.

Sun and Li, 2022: https://arxiv.org/abs/2111.09805
"""

from typing import Self

import numpy as np
from torch import Tensor
from torch.nn import functional

from oodgate_detectors.detector import Detector
from oodgate_detectors.features import Features
from oodgate_detectors.fitset import FitSet
from oodgate_detectors.methods.react import React


class Dice(Detector):
    name = "dice"
    weight: Tensor

    @classmethod
    def fit(cls, data: FitSet) -> Self:
        contributions = data.head.weight * data.pooled.mean
        cut = float(np.percentile(contributions.numpy(), data.options.dice_percentile))
        return cls(data.head.weight * (contributions > cut))

    def score(self, x: Features) -> Tensor:
        return -functional.linear(x.pooled, self.weight, x.head.bias).logsumexp(1)


class DiceReact(Detector):
    name = "dice-react"
    dice: Dice
    react: React

    @classmethod
    def fit(cls, data: FitSet) -> Self:
        return cls(data.fitted(Dice), data.fitted(React))

    def score(self, x: Features) -> Tensor:
        return self.dice.score(Features(self.react.clip(x.pooled), x.stage, x.head))
