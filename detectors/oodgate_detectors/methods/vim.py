"""Virtual-logit matching: alpha * residual - logsumexp(l).

l is the vector of logits, and residual is how far the features lie outside the fit set's principal subspace.
alpha = mean max(l) / mean residual over the fit set, which puts the residual on the scale of a logit.

Adding one number to every logit changes no probability, but could make that alpha negative. So here its numerator is at
least half of the top logit's mean lead over the average logit.

Wang et al., 2022: https://arxiv.org/abs/2203.10807
"""

from typing import Self

from torch import Tensor

from oodgate_detectors.detector import Detector
from oodgate_detectors.features import Features
from oodgate_detectors.fitset import FitSet
from oodgate_detectors.methods.energy import Energy
from oodgate_detectors.methods.residual import Residual


class Vim(Detector):
    name = "vim"
    residual: Residual
    alpha: float

    @classmethod
    def fit(cls, data: FitSet) -> Self:
        residual = data.fitted(Residual)
        top_logit = data.each(lambda x: x.logits.amax(1)).mean()
        lead = top_logit - data.each(lambda x: x.logits.mean(1)).mean()
        return cls(residual, float(top_logit.maximum(lead / 2) / data.each(residual.score).mean()))

    def score(self, x: Features) -> Tensor:
        return self.alpha * self.residual.score(x) + Energy().score(x)

    def parts(self, x: Features) -> dict[str, Tensor]:
        return self.residual.parts(x) | Energy().parts(x)
