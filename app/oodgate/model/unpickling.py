"""Reading what `torch.save` wrote, without running any of it.

torch's own safe mode refuses a whole file for one object that it does not know, such as a NumPy number or a trainer's
settings. Here every name that a pickle asks for is a harmless stand-in, so nothing is ever imported or called.
"""

import pickle
import types
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

_DEEPEST = 8
_NUMPY_KINDS = "biufU"  # numbers and text; an array of objects must never be built from bytes


class Inert(dict[Any, Any]):
    """Stands in for an object of any class, and keeps its attributes or items."""

    def __new__(cls, *given: object, **_: object) -> Self:
        inert = super().__new__(cls)
        if given and isinstance(given[-1], str):  # as an enum's member is saved
            inert["_val"] = given[-1]
        return inert

    def __init__(self, *_: object, **__: object) -> None:
        pass

    def __call__(self, *_: object) -> "Inert":
        return Inert()

    def __hash__(self) -> int:  # type: ignore[override]
        return id(self)

    def __setstate__(self, state: object) -> None:
        if isinstance(state, dict):
            self.update(state)

    def extend(self, _items: object) -> None:
        """Pickle fills a list's subclass through this."""

    append = extend


class _NumpyType:
    def __init__(self, code: str, *_: object) -> None:
        self.dtype = np.dtype(str(code))

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])

    def values(self, data: object) -> list[Any]:
        if isinstance(data, bytes | bytearray) and self.dtype.kind in _NUMPY_KINDS and self.dtype.itemsize:
            return np.frombuffer(data, self.dtype).tolist()
        return data if isinstance(data, list) else [None]


class _NumpyArray(list[Any]):
    """Its values, flattened."""

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        *_, numpy_type, _, data = state
        self[:] = numpy_type.values(data)


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        # A pickle can set attributes on what it is given, so each of these is made afresh.
        match module.partition(".")[0], name:
            case "torch", "_rebuild_tensor_v2" | "_rebuild_tensor":
                return lambda *given: torch._utils._rebuild_tensor(*given[:4])
            case "torch", "_rebuild_parameter" | "_rebuild_parameter_with_state":
                return lambda tensor, *_: tensor
            case "_codecs", "encode":
                return lambda text, _: str.encode(text, "latin-1")
            case "numpy", "scalar":
                return lambda numpy_type, data: numpy_type.values(data)[0]
            case "numpy", "dtype":
                return type(name, (_NumpyType,), {})
            case "numpy", "_reconstruct":
                return type(name, (_NumpyArray,), {})
        return type(name, (Inert,), {})


_PICKLE = types.SimpleNamespace(
    __name__=__name__, Unpickler=_Unpickler, load=lambda file, **options: _Unpickler(file, **options).load()
)


def unpickle(path: Path) -> object:
    """Tensors and plain values, in dicts and lists. Raises ValueError for TorchScript, which torch would run."""
    with path.open("rb") as file:
        if torch.serialization._is_zipfile(file):
            with torch.serialization._open_zipfile_reader(file) as archive:
                if torch.serialization._is_torchscript_zip(archive):
                    raise ValueError("it is a TorchScript program, which is never run")
            file.seek(0)
        return torch.load(file, "cpu", pickle_module=_PICKLE, weights_only=False)


def plain(value: Any, depth: int = _DEEPEST) -> Any:
    """A small saved setting as JSON would hold it."""
    if depth == 0:
        return None
    match value:
        case {"_val": inner} | {"_content": inner}:  # how OmegaConf wraps its values and containers
            return plain(inner, depth - 1)
        case dict():
            return {key: plain(item, depth - 1) for key, item in value.items()}
        case list() | tuple():
            return [plain(item, depth - 1) for item in value]
        case torch.Tensor():
            return value.flatten().tolist()
    return value
