"""Reading what `torch.save` wrote, without running any of it.

torch's own safe mode refuses a whole file for one object that it does not know, such as a NumPy number or a trainer's
settings. Here every name that a pickle asks for is a harmless stand-in, so nothing is ever imported or called.
"""

import io
import pickle
import sys
import types
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

_DEEPEST = 8
_MOST_REPEATED_VALUES = 2**12
_MOST_SETTING_BYTES = 2**23  # about ten times the names of ImageNet's 21,000 classes
_MOST_INFLATION = 10
_NESTING_CODES = pickle.TUPLE + pickle.TUPLE1 + pickle.TUPLE2 + pickle.TUPLE3 + pickle.FROZENSET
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

    def __call__(self, *_: object) -> Inert:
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
        self.dtype = np.dtype(str.strip(code))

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


class _Tuple(tuple[Any, ...]):
    """Is not looked into when hashed or shown. A few bytes can nest a tuple in itself a billion times."""

    __slots__ = ()
    __hash__, __repr__ = object.__hash__, object.__repr__


def _tensor(storage: Any, offset: int, shape: tuple[int, ...], strides: tuple[int, ...], *_: object) -> object:
    """Stays within the values that were saved, where torch would make room for any number."""
    saved = torch._utils._rebuild_tensor(storage, 0, (storage._size(),), (1,))
    tensor = saved.as_strided(shape, strides, offset)
    return tensor if tensor.numel() <= max(len(saved), _MOST_REPEATED_VALUES) else None


def _then_sealed(load: Callable[[Any], None]) -> Callable[[Any], None]:
    def load_sealed(unpickler: Any) -> None:
        load(unpickler)
        unpickler.stack[-1] = _Tuple(unpickler.stack[-1])

    return load_sealed


class _Unpickler(pickle._Unpickler):
    """Builds on the one in Python, since the one in C sets aside as much memory as a pickle asks for."""

    dispatch = pickle._Unpickler.dispatch | {pickle.BYTEARRAY8[0]: pickle._Unpickler.dispatch[pickle.BINBYTES8[0]]}
    dispatch |= {code: _then_sealed(load) for code, load in dispatch.items() if code in _NESTING_CODES}

    def load(self) -> Any:
        torchs_own = self.persistent_load

        def storage_only(saved: Any) -> Any:
            # For a module's class, torch would write a patch of its source, at a path that the file chooses.
            return torchs_own(saved) if saved[0] in ("storage", b"storage") else Inert

        self.persistent_load = storage_only  # type: ignore[assignment, method-assign]
        return super().load()

    def find_class(self, module: str, name: str) -> Any:
        # A pickle can set attributes on what it is given, so each of these is made afresh.
        match module.partition(".")[0], name:
            case "torch", "_rebuild_tensor_v2" | "_rebuild_tensor":
                return lambda *given: _tensor(*given)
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
    """Returns tensors and plain values, in dicts and lists. Refuses TorchScript, which torch would run."""
    with path.open("rb") as file:
        is_archive = file.read(4) == b"PK\3\4"
    if is_archive:
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
        # torch's own reader must say, since two readers can see different members in one crafted archive.
        if "constants.pkl" in torch._C.PyTorchFileReader(str(path)).get_all_records():
            raise ValueError("it is a TorchScript program, which is never run")
        if sum(member.file_size for member in members) > _MOST_INFLATION * path.stat().st_size:
            raise ValueError("it unpacks to far more than weights do")
    # Given any other real file, torch would try to unpack it to disk as a tar archive.
    with path.open("rb") if is_archive else io.BytesIO(path.read_bytes()) as source:
        return torch.load(source, "cpu", pickle_module=_PICKLE, weights_only=False)


def plain(setting: object) -> Any:
    """Returns a small saved setting as JSON would hold it, and None for a large one."""
    room = _MOST_SETTING_BYTES

    def convert(value: Any, depth: int) -> Any:
        nonlocal room
        room -= sys.getsizeof(value) if isinstance(value, str) else 32
        if room < 0:
            raise OverflowError
        match value if depth else None:
            case {"_val": inner} | {"_content": inner}:  # how OmegaConf wraps its values and containers
                return convert(inner, depth - 1)
            case dict():
                return {convert(key, 1): convert(item, depth - 1) for key, item in value.items() if is_name(key)}
            case list() | tuple():
                return [convert(item, depth - 1) for item in value]
            case torch.Tensor():
                return convert(value.flatten().tolist(), 2)
            case str() | int() | float():
                return value
        return None

    try:
        return convert(setting, _DEEPEST)
    except OverflowError:
        return None


def is_name(key: object) -> bool:
    """Whether a saved key is one that a trainer would use."""
    return len(key) < 1000 if isinstance(key, str) else isinstance(key, int) and abs(key) < 2**63
