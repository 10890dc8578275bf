"""A fitted detector as JSON plus named float32 tensors, and back."""

import hashlib
from collections.abc import Callable
from dataclasses import fields
from typing import Any

from torch import Tensor

from oodgate_detectors.detector import Detector
from oodgate_detectors.registry import method_named


def to_state(value: object, tensors: dict[str, Tensor]) -> Any:
    """Adds to `tensors`, naming each by its content so that what detectors share is stored once."""
    match value:
        case Detector():
            return {"method": value.name} | {f.name: to_state(getattr(value, f.name), tensors) for f in fields(value)}
        case Tensor():
            tensor = value.float().contiguous()
            name = f"{'x'.join(map(str, tensor.shape))}-{hashlib.sha256(tensor.numpy().data).hexdigest()[:16]}"
            tensors.setdefault(name, tensor)
            return {"tensor": name}
        case tuple():
            return [to_state(member, tensors) for member in value]
    return value


def from_state(state: Any, tensor_named: Callable[[str], Tensor]) -> Any:
    match state:
        case {"method": name, **values}:
            return method_named(name)(
                **{str(field): from_state(value, tensor_named) for field, value in values.items()}
            )
        case {"tensor": name}:
            return tensor_named(name)
        case list():
            return tuple(from_state(member, tensor_named) for member in state)
    return state
