"""Loading the fitted detectors that a bundle holds."""

import functools
from collections.abc import Iterable, Sequence

import torch
from safetensors import safe_open

from oodgate.bundle.manifest import DETECTORS
from oodgate.bundle.reader import Bundle
from oodgate.engine.devices import CPU
from oodgate.model.heatmap import HeatMapper, HeatScale
from oodgate.model.stored import AnyClassifier
from oodgate_detectors.detector import Detector
from oodgate_detectors.methods.residual import Residual
from oodgate_detectors.state import State, from_state


def load_detector(bundle: Bundle, name: str) -> Detector:
    return load_detectors(bundle, [name])[name]


def load_detectors(bundle: Bundle, names: Sequence[str] = (), device: torch.device = CPU) -> dict[str, Detector]:
    """Returns those that are named, or else all. Loaded together, they share their tensors, and so their work."""
    states = {name: bundle.manifest.detectors[name] for name in names} or bundle.manifest.detectors
    return dict(zip(states, _load(bundle, states.values(), device), strict=True))


def load_heat_mapper(bundle: Bundle, classifier: AnyClassifier) -> HeatMapper | None:
    """None if the bundle's heat map failed its check."""
    state = bundle.manifest.heat_map.subspace
    if state is None:
        return None
    (subspace,) = _load(bundle, [state], CPU)
    assert isinstance(subspace, Residual)
    scale = bundle.table.heat_scale
    return HeatMapper(classifier.backbone, subspace, None if scale is None else HeatScale(*torch.tensor(scale)))


def _load(bundle: Bundle, states: Iterable[State], device: torch.device) -> list[Detector]:
    with safe_open(bundle.path / DETECTORS, "pt") as file:
        tensor_named = functools.cache(lambda name: file.get_tensor(name).to(device, copy=True))
        return [from_state(state, tensor_named) for state in states]
