"""From a batch's scores to what is sent back for each image."""

import math

from oodgate.engine.scorer import Scores
from oodgate.errors import Code, Failure
from oodgate.predictions.outcomes import Outcome, Scored

NOT_FINITE = Failure(Code.NON_FINITE_SCORE, "The model's output for this image is not a finite number.")


def outcomes(scores: Scores, tops: list[int]) -> list[Outcome]:
    """`tops` is how many classes each image's caller wants."""
    best = scores.log_p.topk(min(max(tops), scores.log_p.shape[1]))
    columns = scores.ood, best.indices, best.values.exp(), scores.doubt, scores.kind
    rows = zip(*(column.tolist() for column in columns), tops, strict=True)
    return [
        Scored(score, classes[:top], chances[:top], doubt, kind)
        if math.isfinite(score + chances[0] + doubt)
        else NOT_FINITE
        for score, classes, chances, doubt, kind, top in rows
    ]
