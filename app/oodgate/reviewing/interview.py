"""What the page needs of a review, whatever its answers are for."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from oodgate.bundle.reader import Bundle
from oodgate.datasets.answers_file import AnswersFile
from oodgate.options import ReviewOptions
from oodgate.reports.description import SavedBundle
from oodgate.teaching.sightings import Sightings

SCREEN = 20


class Questions(NamedTuple):
    rows: list[int]  # of the sightings, the most useful first
    advice: str
    enough: bool  # more answers would add little or nothing


class Interview(ABC):
    action: str  # what the page's button does
    bundle: Bundle
    options: ReviewOptions
    answers: AnswersFile
    seen: Sightings
    usual_looks: Tensor | None

    @abstractmethod
    def questions(self, count: int, skipped: Collection[int] = ()) -> Questions:
        """Returns at most so many unanswered images whose files are still there."""

    @abstractmethod
    def finish(self, out: Path) -> SavedBundle:
        """Writes the bundle that the answers were for."""
