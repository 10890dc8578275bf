"""The images that a bundle's detectors have learnt from, and which therefore score too low to set a threshold."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from oodgate.bundle.manifest import FINGERPRINTS
from oodgate.bundle.memory import Memory
from oodgate.bundle.reader import Bundle
from oodgate.extraction.duplicates import NO_MATCH, Fingerprints, matches_among
from oodgate_detectors.calibration import REPEATS_A_FIT_IMAGE


@dataclass(frozen=True)
class KnownImages:
    fit_images: Fingerprints
    memory: Memory | None = None

    @classmethod
    def of(cls, bundle: Bundle, similarity: float | None = None) -> KnownImages:
        return cls(Fingerprints.load(bundle.path / FINGERPRINTS, similarity), Memory.of(bundle))

    @property
    def similarity(self) -> float:
        return float(self.fit_images.similarity)

    def remembering(self, memory: Memory) -> KnownImages:
        return replace(self, memory=memory)

    def groups_of_new(self, sketches: Tensor) -> Tensor:
        """Returns a group for each new image, or REPEATS_A_FIT_IMAGE for one that repeats a fit or a taught image."""
        groups = self.fit_images.groups_of_new(sketches)
        return groups.masked_fill(self._lessons_repeated(sketches) != NO_MATCH, REPEATS_A_FIT_IMAGE)

    def as_if_untaught(self, scores: Tensor, sketches: Tensor) -> Tensor:
        """Raises the taught detector's score of each taught image to what it would be without that image's answer.

        Those images were the strangest of their traffic. Were they only left out, the rest would set too low a bar.
        """
        floors = [lesson.left_out_score for lesson in self.memory.lessons] if self.memory else []
        return scores.maximum(torch.tensor([*floors, -math.inf])[self._lessons_repeated(sketches)])

    def _lessons_repeated(self, sketches: Tensor) -> Tensor:
        if not (self.memory and self.memory.lessons):
            return torch.full([len(sketches)], NO_MATCH)
        return matches_among(sketches, self.memory.lesson_sketches, self.similarity)
