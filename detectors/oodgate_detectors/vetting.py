"""Which images of traffic a person must look at before it can set a threshold. Needs no torch.

Only the top of the ranking sets a threshold, so only the top needs a look. A few drawn at random show how many belong.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from oodgate_detectors import DetectorError
from oodgate_detectors.calibration import REPEATS_A_FIT_IMAGE, Calibration, least_share
from oodgate_detectors.quality import Scores

_DRAWN = 60


@dataclass(frozen=True)
class Vetting:
    """Each array has an entry for every image, and the images are in a random order."""

    scores: Scores
    groups: NDArray[np.int64]
    belongs: NDArray[np.bool_]
    does_not: NDArray[np.bool_]  # an image is in neither until it is answered
    false_alarm_rate: float

    @cached_property
    def known_share(self) -> float:
        """A lower bound, among the images that were not answered no."""
        drawn = self._distinct[:_DRAWN]
        estimated = len(self._distinct) * least_share(int(self.belongs[drawn].sum()), len(drawn))
        at_least = max(estimated, int(self.belongs[self._distinct].sum()))
        return min(1.0, at_least / max(1, int((~self.does_not[self._distinct]).sum())))

    def calibration(self) -> Calibration:
        return Calibration(self.scores[~self.does_not], self.groups[~self.does_not], self.known_share)

    def questions(self) -> NDArray[np.int64]:
        """Returns the unanswered images that bear on the threshold as it stands. Each no among them adds another."""
        unanswered, drawn = ~(self.belongs | self.does_not), self._distinct[:_DRAWN]
        if unanswered[drawn].any():
            return drawn[unanswered[drawn]]
        try:
            lowest = math.nextafter(self.calibration().threshold(self.false_alarm_rate).value, -math.inf)
        except DetectorError:  # so few belong that each one counts
            lowest = -math.inf
        ranking = np.argsort(-self.scores)
        return ranking[(unanswered & (self.scores >= np.float64(lowest)))[ranking]]

    @cached_property
    def _distinct(self) -> NDArray[np.int64]:
        firsts = np.sort(np.unique(self.groups, return_index=True)[1])
        return firsts[self.groups[firsts] != REPEATS_A_FIT_IMAGE]
