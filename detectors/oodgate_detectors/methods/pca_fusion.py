"""PCA fusion: (1 - r) * base, where base is the score of another detector and is usually negative.

z is the feature vector before the last linear layer. r is the length of the part of z - mean(z) that lies outside the
fit set's top principal components, over |z|. It comes from the unclipped z even where the base detector clips.

Guan et al., "Revisit PCA-based Technique for Out-of-Distribution Detection", 2023.
"""

from typing import ClassVar, Self

import torch
from torch import Tensor

from oodgate_detectors.detector import Detector
from oodgate_detectors.features import Features
from oodgate_detectors.fitset import FitSet
from oodgate_detectors.methods.bats import Bats
from oodgate_detectors.methods.energy import Energy
from oodgate_detectors.methods.msp import Msp
from oodgate_detectors.methods.react import React
from oodgate_detectors.quality import auroc

_CLEAR_GAIN = 1.0  # AUROC points


class _PcaFusion(Detector):
    base_method: ClassVar[type[Detector]]
    mean: Tensor
    components: Tensor
    base: Detector

    @classmethod
    def fit(cls, data: FitSet) -> Self:
        spectrum = data.pooled.principal
        preferred = min(256, 64 + len(data.head.bias))
        size = data.subspace_size("components", data.options.components, preferred, spectrum.rank)
        return cls(data.pooled.mean, spectrum.vectors[:, :size].contiguous(), data.fitted(cls.base_method))

    def parts(self, x: Features) -> dict[str, Tensor]:
        centred = x.pooled - self.mean
        outside = centred - centred @ self.components @ self.components.T
        return {"residual": outside.norm(dim=1) / x.pooled.norm(dim=1).clamp(min=1e-12), "base": self.base.score(x)}

    def score(self, x: Features) -> Tensor:
        residual, base = self.parts(x).values()
        # The product turns round where either factor changes sign; the sum keeps the order there.
        turned = (residual > 1) | (base > 0)
        return torch.where(turned, (residual - 1).relu() + base.relu(), (1 - residual) * base)


class PcaMsp(_PcaFusion):
    name, base_method = "pca-msp", Msp


class PcaEnergy(_PcaFusion):
    name, base_method = "pca-energy", Energy


class PcaReact(_PcaFusion):
    name, base_method = "pca-react", React


class PcaBats(_PcaFusion):
    name, base_method = "pca-bats", Bats


class PcaFusion(Detector):
    """Whichever base suits the model."""

    name = "pca-fusion"
    chosen: Detector

    @classmethod
    def fit(cls, data: FitSet) -> Self:
        outliers = data.probes if data.outliers is None else data.outliers
        if outliers is None:
            return cls(data.fitted(PcaEnergy))
        # The paper's order of preference, left only for a clear gain: ReAct is near chance on many newer models.
        results = {method: _trial_auroc(method, data, outliers) for method in (PcaReact, PcaEnergy, PcaMsp, PcaBats)}
        return cls(data.fitted(next(m for m, auroc in results.items() if auroc >= max(results.values()) - _CLEAR_GAIN)))

    def score(self, x: Features) -> Tensor:
        return self.chosen.score(x)

    def parts(self, x: Features) -> dict[str, Tensor]:
        return self.chosen.parts(x)


def _trial_auroc(method: type[Detector], data: FitSet, outliers: Features) -> float:
    smaller, held_out = data.trial
    detector = smaller.fitted(method)
    return auroc(detector.score(held_out).numpy(), detector.score(data.widened(outliers)).numpy())
