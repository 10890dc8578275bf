"""A checkpoint file as people save them: its tensors, and whatever it says of its training."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor

from oodgate.errors import ModelError
from oodgate.model.unpickling import is_name, plain, unpickle

SAVE_THE_WEIGHTS = "save the model's weights with torch.save(model.state_dict(), 'weights.pth'), and give that"
EXPORT = "torch.onnx.export({}.eval().cpu(), torch.zeros(1, 3, 224, 224), 'model.onnx'), and give --model model.onnx"
UNMERGED_ADAPTER = "holds a LoRA adapter. Merge it with model = model.merge_and_unload(), and save that model."

_OTHER_FORMATS = {
    ".onnx": "an ONNX graph: give it as --model, with no --checkpoint",
    ".xml": "an OpenVINO graph: give the ONNX file or the checkpoint that it was made from",
    ".pt2": f"a torch.export program: {SAVE_THE_WEIGHTS}",
    **dict.fromkeys([".engine", ".plan", ".trt"], "a TensorRT engine: give the ONNX file that it was made from"),
    **dict.fromkeys(
        [".h5", ".hdf5", ".keras", ".pb", ".tflite"],
        "a TensorFlow or Keras model: run model.export('model.onnx', format='onnx'), and give --model model.onnx",
    ),
}
_WRAPPERS_ANYWHERE = re.compile(r"(?<![^.])(_orig_mod|_checkpoint_wrapped_module|_fsdp_wrapped_module)\.")
_ADAPTER = re.compile(r"(^|\.)lora_[AB](\.|$)")
_FASTAI_HEAD = re.compile(r"(model\.)?1\.(2\.running_mean|4\.weight|8\.weight)")
_OTHERWISE = f"If it is neither timm's nor torchvision's, run {EXPORT.format('model')}."
_SETTINGS_KEYS = "args", "hyper_parameters", "hparams", "config", "cfg", "data_config", "pretrained_cfg"
_DEEPEST = 6


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    tensors: dict[str, Tensor]  # by their whole dotted path through the file's dicts
    settings: list[dict[Any, Any]]  # the dicts in which a trainer may have kept its options

    @classmethod
    def read(cls, path: Path) -> Checkpoint:
        refuse_other_formats(path)
        content = _content(path)
        dicts = dict(_dicts_in(content))
        tensors = {
            _WRAPPERS_ANYWHERE.sub("", f"{prefix}{key}"): value
            for prefix, entries in dicts.items()
            for key, value in entries.items()
            if isinstance(value, Tensor) and is_name(key)
        }
        has_weights = any(name.endswith(".weight") for name in tensors)
        if not has_weights and any("_modules" in entries for entries in dicts.values()):
            raise ModelError(
                f"{path} is a whole pickled model, whose code is never run: {SAVE_THE_WEIGHTS}. {_OTHERWISE}"
            )
        if any(map(_ADAPTER.search, tensors)):
            raise ModelError(f"{path} {UNMERGED_ADAPTER}")
        if sum(bool(_FASTAI_HEAD.fullmatch(name)) for name in tensors) == 3:
            raise ModelError(f"{path} has fastai's own head. Run {EXPORT.format('learn.model')}.")
        settings = [entries for prefix, entries in dicts.items() if prefix.partition(".")[0] in _SETTINGS_KEYS]
        top = {key: value for key, value in dicts.get("", {}).items() if _may_be_a_setting(key, value)}
        return cls(path, tensors, [*settings, top])

    def setting(self, *names: str) -> Any:
        """The first value that was saved under any of these names, or None."""
        values = (plain(entries.get(name)) for name in names for entries in self.settings)
        return next((value for value in values if value not in (None, "", [], {})), None)


def refuse_other_formats(path: Path) -> None:
    kind = _OTHER_FORMATS.get(path.suffix.lower())
    if kind:
        raise ModelError(f"{path} is {kind}.")


def _may_be_a_setting(key: object, value: object) -> bool:
    """At the top of a file, `model` may be the weights themselves, and a lone `mean` or `std` is likely a result."""
    if key in ("mean", "std"):
        values = plain(value)
        return isinstance(values, list) and len(values) == 3
    return key != "model" or isinstance(value, str)


def _content(path: Path) -> object:
    with path.open("rb") as file:
        start = file.read(40)
    if start.startswith(b"version https://git-lfs"):
        raise ModelError(f"{path} is a Git LFS pointer, not the weights: run `git lfs pull`.")
    try:
        return safetensors.torch.load_file(path) if start[8:9] == b"{" else unpickle(path)
    except Exception as error:  # a damaged pickle raises anything
        cause = str(error).partition("\n")[0][:200].rstrip(".") or type(error).__name__
        raise ModelError(f"{path} is not a whole PyTorch checkpoint ({cause}): {SAVE_THE_WEIGHTS}.") from error


def _dicts_in(content: object) -> Iterator[tuple[str, dict[Any, Any]]]:
    """Each dict with its dotted prefix, outermost first. A pickled module is given, but not entered."""
    level: list[tuple[str, Any]] = [("", dict(enumerate(content)) if isinstance(content, list | tuple) else content)]
    seen = set()
    for _ in range(_DEEPEST):
        deeper = []
        for prefix, value in level:
            entries = value.get("_content", value) if isinstance(value, dict) else None
            if isinstance(entries, dict) and id(entries) not in seen:
                seen.add(id(entries))
                yield prefix, entries
                if "_modules" not in entries:
                    deeper += [(f"{prefix}{key}.", item) for key, item in entries.items() if is_name(key)]
        level = deeper
