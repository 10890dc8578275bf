"""What a bundle keeps so that it can be taught without its images, and how memory.safetensors names it."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from oodgate.bundle.manifest import AUTO, MEMORY, MODEL_FOLDER
from oodgate.bundle.reader import Bundle
from oodgate.errors import BundleError
from oodgate_detectors.learning import Examples
from oodgate_detectors.view import View


class HeldOut(NamedTuple):
    """Calibration images, which a taught detector scores to set its threshold."""

    rows: Tensor  # of the calibration table
    vectors: Tensor
    sketches: Tensor


class Lesson(NamedTuple):
    """One answered image."""

    id: int  # a hash of its file's bytes
    place: int  # a hash of its path, by which its answer can be corrected when the file is gone
    predicted: int
    class_index: int  # or UNKNOWN
    kind: str  # the name of an unknown kind, if it was given one
    auto_score: float
    left_out_score: float  # what the taught detector would give it, had it not been taught
    vector: Tensor
    sketch: Tensor


@dataclass(frozen=True)
class Memory:
    view: View
    fit_images: Examples
    usual_looks: Tensor  # see `extraction.looks`
    probes: dict[str, Tensor]  # vectors, by kind
    pictures: Tensor  # the check pictures' vectors
    held_out: HeldOut
    lessons: list[Lesson] = field(default_factory=list)  # the oldest first

    @classmethod
    def of(cls, bundle: Bundle) -> Memory | None:
        if MEMORY not in bundle.manifest.files:
            return None
        tensors = load_file(bundle.path / MEMORY)

        def under(prefix: str) -> dict[str, Any]:
            return {name.partition("/")[2]: tensors[name] for name in tensors if name.startswith(f"{prefix}/")}

        facts = json.loads(tensors["lessons/facts"].numpy().tobytes())
        rows = zip(facts, tensors["lessons/vectors"], tensors["lessons/sketches"], strict=True)
        return cls(
            view=View(**under("view")),
            fit_images=Examples(**under("fit")),
            usual_looks=tensors["usual_looks"],
            probes=under("probes"),
            pictures=tensors["pictures"],
            held_out=HeldOut(**under("held_out")),
            lessons=[Lesson._make([*own, vector, sketch]) for own, vector, sketch in rows],
        )

    @property
    def lesson_sketches(self) -> Tensor:
        return _stacked([lesson.sketch for lesson in self.lessons], self.held_out.sketches)

    def save(self, path: Path) -> None:
        facts = json.dumps([lesson[:-2] for lesson in self.lessons]).encode()
        groups = {
            "view": self.view._asdict(),
            "fit": self.fit_images._asdict(),
            "probes": self.probes,
            "held_out": self.held_out._asdict(),
            "lessons": {
                "facts": torch.frombuffer(bytearray(facts), dtype=torch.uint8),
                "vectors": examples_of(self.lessons, self).vectors,
                "sketches": self.lesson_sketches,
            },
        }
        tensors = {f"{group}/{name}": tensor for group, own in groups.items() for name, tensor in own.items()}
        tensors |= {"usual_looks": self.usual_looks, "pictures": self.pictures}
        save_file({name: tensor.clone(memory_format=torch.contiguous_format) for name, tensor in tensors.items()}, path)


def refuse_unteachable(bundle: Bundle) -> None:
    """Raises if the bundle has no memory, saying what to run."""
    if MEMORY in bundle.manifest.files:
        return
    model, second = bundle.manifest.model, bundle.manifest.reference
    reference = f" --reference {'' if second.side else second.name}".rstrip() if second else ""
    raise BundleError(
        f"The bundle {bundle.path} cannot be taught: it is from an earlier release, or was fitted without {AUTO}. "
        f"Fit it again, with the same options but for --detector: oodgate fit --model "
        f"{bundle.path / MODEL_FOLDER if model.bundled else model.name}{reference} "
        "--images DIR --calibration DIR --out NEW"
    )


def examples_of(lessons: list[Lesson], memory: Memory) -> Examples:
    classes = torch.tensor([lesson.class_index for lesson in lessons], dtype=torch.long)
    return Examples(_stacked([lesson.vector for lesson in lessons], memory.pictures), classes)


def _stacked(rows: list[Tensor], like: Tensor) -> Tensor:
    return torch.stack(rows) if rows else like[:0]
