"""The settings that a fit can be given. None means chosen from the data."""

from typing import Annotated

from msgspec import Meta, Struct

Count = Annotated[int, Meta(ge=1)]
Positive = Annotated[float, Meta(gt=0, le=1e6)]
Percentile = Annotated[float, Meta(gt=0, lt=100)]


class Options(Struct, frozen=True, forbid_unknown_fields=True):
    dim: Count | None = None
    components: Count | None = None
    neighbours: Count | None = None
    shrinkage: Annotated[float, Meta(ge=0, le=1)] | None = None
    mean_prior: Annotated[float, Meta(ge=0, le=1e6)] = 2.0
    react_percentile: Percentile = 90.0
    dice_percentile: Percentile = 70.0
    scale_percentile: Percentile = 85.0
    bats_lambda: Positive = 1.05
    dml_lambda: Positive = 500.0
