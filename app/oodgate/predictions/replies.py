"""The JSON that callers get, over HTTP and from `oodgate score`."""

from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel, Field

from oodgate.errors import Code, RefusalError

ERROR_FIELDS = "confident", "error_rate"  # a prediction has these only where an error rate applies


@dataclass(slots=True)
class ClassProbability:  # not a model, which would take five times as long for each of a thousand classes
    class_index: int
    label: str
    probability: float


class Prediction(BaseModel):
    class_index: int
    label: str
    confidence: float = Field(description="The classifier's probability for the class.")
    top: list[ClassProbability]
    ood_score: float = Field(description="Higher is more out-of-distribution.")
    threshold: float
    p_value: float = Field(description="The share of in-distribution images that score at least this high.")
    false_alarm_rate: float = Field(description="The most in-distribution traffic that the threshold rejects.")
    decision: Literal["accept", "reject"] = Field(description="reject exactly when ood_score >= threshold.")
    detector: str
    bundle: str
    confident: bool | None = Field(
        default=None, description="Accepted, and covered by error_rate. Absent where no error rate applies."
    )
    error_rate: float | None = Field(
        default=None, description="The most confident answers that are wrong, among images of known classes."
    )
    resembles: str | None = Field(
        default=None, description="The name of the taught unknown kind that a rejected image is like, if there is one."
    )

    @property
    def error(self) -> None:
        """Tells a prediction from the ErrorReply that stands in for one."""


class Part(BaseModel):
    value: float
    percentile: float = Field(description="The percentage of calibration images with a lower value.")
    meaning: str = Field(default="", description="What a high value says of the image, in plain words.")


class HeatMap(BaseModel):
    values: list[list[float]] = Field(description="Rows from the top, 0 to 1. One ordinary image in 20 reaches 0.5.")
    box: list[float] = Field(description="The grid's left, top, right and bottom, as shares of the upright image.")
    calibrated: bool = Field(
        default=False, description="False for a bundle of format 1, whose values span 0 to 1 in every image."
    )
    strange_all_over: bool = Field(
        default=False, description="The image is rejected, and no one place in it stands out."
    )


class Explanation(Prediction):
    parts: dict[str, Part]
    heat_map: HeatMap | None = Field(default=None, description="Absent where the bundle's map failed its check.")
    preview: str | None = Field(default=None, description="If asked for: what the model saw, as a JPEG's data URL.")


class Problem(BaseModel):
    code: Code
    message: str


class ErrorReply(BaseModel):
    error: Problem

    @classmethod
    def of(cls, code: Code, message: str) -> ErrorReply:
        return cls(error=Problem(code=code, message=message))


def or_raise(reply: Prediction | ErrorReply) -> Prediction:
    if isinstance(reply, ErrorReply):
        raise RefusalError(reply.error.code, reply.error.message)
    return reply


class BatchReply(BaseModel):
    results: list[Prediction | ErrorReply]
