"""From a runtime's outputs to what is sent back for each image."""

import math

from torch import Tensor

from oodgate.engine.runtimes.base import Outputs, Runtime
from oodgate.errors import Code
from oodgate.model.heatmap import heat_map
from oodgate.wire import Failure, Outcome, Scored
from oodgate_detectors.features import Features
from oodgate_detectors.methods.residual import Residual

NOT_FINITE = Failure(Code.NON_FINITE_SCORE, "The model's output for this image is not a finite number.")


def outcomes(outputs: Outputs, tops: list[int]) -> list[Outcome]:
    """`tops` is how many classes each image's caller wants."""
    best = outputs.log_p.topk(min(max(tops), outputs.log_p.shape[1]))
    rows = zip(outputs.scores.tolist(), best.indices.tolist(), best.values.exp().tolist(), tops, strict=True)
    return [
        Scored(score, classes[:top], probabilities[:top]) if math.isfinite(score + probabilities[0]) else NOT_FINITE
        for score, classes, probabilities, top in rows
    ]


def explain(scored: Scored, runtime: Runtime, subspace: Residual | None, outputs: Outputs, row: int) -> None:
    """Adds the score's parts and, given a subspace, the heat map."""
    features = Features(outputs.pooled, outputs.stage, runtime.head)[row : row + 1]
    scored.parts = {name: value.item() for name, value in runtime.detector.parts(features).items()}
    if subspace and (heat := heat_of(runtime, subspace, outputs, row)) is not None:
        scored.heat = heat.double().round(decimals=3).tolist()


def heat_of(runtime: Runtime, subspace: Residual, outputs: Outputs, row: int) -> Tensor | None:
    with runtime.backbone_lock:
        return heat_map(runtime.classifier.backbone, subspace, outputs.maps[row].float().cpu())
