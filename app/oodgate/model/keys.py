"""Names in the cache for what is made from a network. A name changes with anything that could change the result."""

import hashlib
import re
from importlib.metadata import version
from pathlib import Path

import torch

from oodgate.bundle.manifest import MODEL_FOLDER, REFERENCE_FOLDER, Manifest
from oodgate.imaging.preprocessing import Preprocessing

_ADDRESS = re.compile(r" at 0x[0-9a-f]+")
# These say where a network came from. Nor are hooks and children settings, and every module has those.
_NOTES = (
    "pretrained_cfg",
    "default_cfg",
    "_model_args",
    "pretrained_model_args",
    "had_one_logit",
    "record",
    "stated",
    "graph",
)
_NOT_SETTINGS = {*vars(torch.nn.Module()), *_NOTES}


def network_key(backbone: torch.nn.Module, preprocessing: Preprocessing) -> str:
    """Hashes the network as it was built, since arguments, configs and checkpoints can each change it."""
    modules = [(name, type(module), _settings_of(module)) for name, module in backbone.named_modules() if name]
    digest = hashlib.sha256(_with_the_code(preprocessing, modules))
    for tensor in *backbone.parameters(), *backbone.buffers():
        if tensor.is_floating_point():
            digest.update(tensor.contiguous().numpy().data)
    return digest.hexdigest()[:32]


def bundle_key(manifest: Manifest) -> str:
    """Hashes what a bundle's network would be built from. Teaching and calibrating leave it as it was."""
    files = [file for file in manifest.files.items() if file[0].startswith((MODEL_FOLDER, REFERENCE_FOLDER))]
    recipe = _with_the_code(manifest.preprocessing, manifest.model, manifest.reference, sorted(files))
    return f"bundle-{hashlib.sha256(recipe).hexdigest()[:32]}"


def _with_the_code(*facts: object) -> bytes:
    sources = [path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))]
    versions = [version(package) for package in ("oodgate", "openvino", "timm", "torch", "torchvision")]
    return _ADDRESS.sub("", repr((facts, sources, versions))).encode()


def _settings_of(module: torch.nn.Module) -> list[tuple[str, object]]:
    return sorted((name, value) for name, value in vars(module).items() if name not in _NOT_SETTINGS)
