"""A fitted detector as JSON plus named float32 tensors, and back."""

import hashlib
from collections.abc import Callable
from dataclasses import fields
from typing import Any, cast

from torch import Tensor

from oodgate_detectors.detector import Detector
from oodgate_detectors.methods.taught import Taught
from oodgate_detectors.registry import method_named

State = dict[str, Any]  # the method's name, and a JSON value for each of its fields


def to_state(detector: Detector, tensors: dict[str, Tensor]) -> State:
    """Adds the detector's tensors to `tensors`, named by content so that what detectors share is stored once."""
    values = {field.name: _to_json(getattr(detector, field.name), tensors) for field in fields(cast(Any, detector))}
    return {"method": detector.name} | values


def from_state(state: State, tensor_named: Callable[[str], Tensor]) -> Detector:
    values = {field: _from_json(value, tensor_named) for field, value in state.items() if field != "method"}
    method = Taught if state["method"] == Taught.name else method_named(state["method"])
    return method(**values)


def _to_json(value: object, tensors: dict[str, Tensor]) -> object:
    match value:
        case Detector():
            return to_state(value, tensors)
        case Tensor():
            tensor = value.float().contiguous()
            name = f"{'x'.join(map(str, tensor.shape))}-{hashlib.sha256(tensor.numpy().data).hexdigest()[:16]}"
            tensors.setdefault(name, tensor)
            return {"tensor": name}
        case tuple():
            return [_to_json(member, tensors) for member in value]
    return value


def _from_json(value: Any, tensor_named: Callable[[str], Tensor]) -> object:
    match value:
        case {"method": _}:
            return from_state(value, tensor_named)
        case {"tensor": name}:
            return tensor_named(name)
        case list():
            return tuple(_from_json(member, tensor_named) for member in value)
    return value
