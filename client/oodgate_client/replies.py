"""The server's replies. Fields that a newer server adds are ignored."""

from functools import cached_property
from typing import Literal

from pydantic import BaseModel


class ClassProbability(BaseModel):
    class_index: int
    label: str
    probability: float


class Prediction(BaseModel):
    class_index: int
    label: str
    confidence: float
    top: list[ClassProbability]
    ood_score: float
    threshold: float
    p_value: float
    false_alarm_rate: float
    decision: Literal["accept", "reject"]
    detector: str
    bundle: str
    confident: bool | None = None  # both are None unless the bundle or the call gives an error rate
    error_rate: float | None = None
    resembles: str | None = None  # the name of the taught unknown kind that a rejected image is like

    @cached_property
    def request_id(self) -> str | None:
        """From the reply's header. It is no field, so two replies with the same verdict are still equal."""
        return None

    @property
    def accepted(self) -> bool:
        return self.decision == "accept"


class Part(BaseModel):
    value: float
    percentile: float
    meaning: str = ""


class HeatMap(BaseModel):
    values: list[list[float]]
    box: list[float]
    calibrated: bool = False
    strange_all_over: bool = False


class Explanation(Prediction):
    parts: dict[str, Part]
    heat_map: HeatMap | None = None
    preview: str | None = None
