"""The one vector of an image that teaching works on."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from oodgate_detectors.features import Features
from oodgate_detectors.methods.stage import floored

_WEIGHTS = 1.0, 1.0, 3.0  # of the pooled, the stage's and the reference's features


class View(NamedTuple):
    """Each kind of feature is centred on the fit images and scaled to a set length, and they are joined."""

    centre: Tensor
    stage_spread: Tensor

    @classmethod
    def of(cls, fit_images: Features) -> View:
        spread = floored(fit_images.stage.std(0)) if fit_images.stage.numel() else torch.ones(0)
        return cls(torch.cat(_kinds(fit_images, spread), 1).mean(0), spread)

    def vectors(self, x: Features) -> Tensor:
        """Returns a row of length 1 for each image."""
        kinds = _kinds(x, self.stage_spread)
        centres = self.centre.split([kind.shape[1] for kind in kinds])
        parts = [part for part in zip(_WEIGHTS, kinds, centres, strict=True) if part[2].numel()]
        length = math.hypot(*(weight for weight, _, _ in parts))
        scaled = [weight / length * functional.normalize(kind - centre) for weight, kind, centre in parts]
        return torch.cat(scaled, 1)


def _kinds(x: Features, stage_spread: Tensor) -> list[Tensor]:
    reference = x.reference_unit if x.reference.numel() else x.pooled[:, :0]
    return [x.unit, x.stage / stage_spread, reference]
