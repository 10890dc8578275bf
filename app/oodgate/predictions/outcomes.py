"""What the engine makes of one image."""

from msgspec import Struct

from oodgate.errors import Failure


class Scored(Struct, array_like=True, tag=True, gc=False):
    score: float
    classes: list[int]  # the likeliest first
    probabilities: list[float]
    doubt: float  # that the first class is right; 0 where the bundle can promise nothing on errors
    kind: int  # the number of the named unknown kind that it resembles, or 0
    # Only where an explanation was asked for:
    parts: dict[str, float] | None = None
    heat: list[list[float]] | None = None
    view: list[float] | None = None  # the part of the image that the heat map covers
    preview: str | None = None


Outcome = Scored | Failure
