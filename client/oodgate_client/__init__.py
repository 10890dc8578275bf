"""The Python client for oodgate: `Client(url).predict(image)`."""

from oodgate_client.calls import ImageLike
from oodgate_client.clients import AsyncClient, Client
from oodgate_client.errors import (
    AuthenticationError,
    DeadlineError,
    OodgateError,
    RefusedError,
    UnavailableError,
    UnreadableFileError,
)
from oodgate_client.replies import ClassProbability, Explanation, HeatMap, Part, Prediction

__all__ = [
    "AsyncClient",
    "AuthenticationError",
    "ClassProbability",
    "Client",
    "DeadlineError",
    "Explanation",
    "HeatMap",
    "ImageLike",
    "OodgateError",
    "Part",
    "Prediction",
    "RefusedError",
    "UnavailableError",
    "UnreadableFileError",
]
