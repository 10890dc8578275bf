"""How many answers can be called confident, with at most a stated share of those wrong. Needs no torch.

Labelled answers are ranked from the least doubtful, and the widest cut that passes is taken. A cut with e errors passes
if it holds at least needed[e] answers. `needed` is set so that if every answer were wrong with exactly the stated
probability, then with 95% confidence no cut at all would pass.

That bounds the chance of passing any bad cut, however errors are spread along the ranking: a cut whose true rate is
higher has no fewer errors, and no more right answers, than the same cut in that evenly wrong world. Neighbouring cuts
share their answers, so this costs far less than dividing the 5% among them. And no early error ends the search.
"""

import functools
import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import solve_triangular
from scipy.special import bdtr, bdtrin, gammaln

from oodgate_detectors import DetectorError
from oodgate_detectors.calibration import CONFIDENCE

_MOST_ERRORS = 256  # the work is their square, and answers beyond 256 / rate would add little
_HALVINGS = 8
_RATES_SUGGESTED = np.unique(np.r_[np.arange(1, 10) / 1000, np.arange(1, 21) / 100, np.arange(25, 100, 5) / 100])


@dataclass(frozen=True)
class ErrorBound:
    error_rate: float
    cut: float  # an answer is confident if its doubt is below this
    coverage: float  # the share of the labelled answers that are


class LabelledAnswers:
    def __init__(
        self, doubts: NDArray[np.float64], wrong: NDArray[np.bool_], groups: NDArray[np.int64], unlabelled: int = 0
    ) -> None:
        """Near-duplicates share a number in `groups`. `unlabelled` counts the answers that are only taken as wrong."""
        self._unlabelled = unlabelled
        self._distinct = np.random.default_rng(0).permutation(np.unique(groups, return_index=True)[1])
        self._doubts, self._wrong = doubts, wrong
        order = np.argsort(doubts)
        self._sorted_doubts, self._errors_so_far = doubts[order], np.r_[0, wrong[order].cumsum()]

    def __len__(self) -> int:
        return len(self._distinct)

    def bound(self, error_rate: float) -> ErrorBound | None:
        """None if no cut passes."""
        used = min(len(self), math.ceil(_MOST_ERRORS / error_rate))
        cuts, counts, errors = self._cuts(used)
        needed = np.r_[_answers_needed(used, error_rate), np.inf]
        (passing,) = np.nonzero(counts >= needed[errors.clip(max=len(needed) - 1)])
        if not len(passing):
            return None
        cut = float(cuts[passing[-1]])
        return ErrorBound(error_rate, cut, float(np.mean(self._doubts < cut)))

    def require(self, error_rate: float) -> ErrorBound:
        bound = self.bound(error_rate)
        if bound is None and self._unlabelled:
            raise DetectorError(
                f"An error rate of {error_rate:g} cannot be promised, since {self._unlabelled} of the "
                f"{len(self._doubts)} accepted calibration images have no label, and so count as wrong. Label them."
            )
        if bound is None:
            raise DetectorError(
                f"An error rate of {error_rate:g} cannot be promised from {len(self)} distinct, labelled and accepted "
                f"calibration images. {self._lowest_rate(error_rate)} {self._images_wanted(error_rate)}"
            )
        return bound

    def _cuts(self, used: int) -> tuple[NDArray[np.float64], NDArray[np.int64], NDArray[np.int64]]:
        """Each cut, with the number of distinct answers and of errors below it."""
        rows = self._distinct[:used]
        rows = rows[np.argsort(self._doubts[rows])]
        cuts = np.r_[np.unique(self._doubts[rows])[1:], np.inf]
        counts = self._doubts[rows].searchsorted(cuts)
        errors = np.r_[0, self._wrong[rows].cumsum()][counts]
        if len(self) < len(self._doubts):  # traffic counts every image of a recurring scene, so the worse share counts
            images = self._sorted_doubts.searchsorted(cuts)
            errors = np.maximum(errors, np.round(counts * self._errors_so_far[images] / images).astype(int))
        return cuts, counts, errors

    def _lowest_rate(self, above: float) -> str:
        rates = _RATES_SUGGESTED[above < _RATES_SUGGESTED].tolist()
        lowest = next(filter(None, map(self.bound, rates)), None)
        if lowest is None:
            return "They support no rate."
        return f"The lowest that they support is {lowest.error_rate:g}, for {lowest.coverage:.0%} of those images."

    def _images_wanted(self, error_rate: float) -> str:
        """Supposing that more images would have the same share of errors in each cut."""
        _, counts, errors = self._cuts(len(self))
        tried = np.flatnonzero(4 * counts >= max(1, len(self)))[:: 1 + len(self) // 200]  # narrow cuts can be lucky
        for growth in np.geomspace(1.1, 1e6, 150):
            if (bdtr(np.ceil(growth * errors[tried]), (growth * counts[tried]).astype(int), error_rate) <= 0.01).any():
                return f"About {float(f'{(growth - 1) * len(self):.2g}'):,.0f} more labelled images would do."
        return "More images would not do, since even the surest answers are wrong more often than that."


@functools.lru_cache(256)
def _answers_needed(count: int, rate: float) -> NDArray[np.int64]:
    """For 0, 1, 2 and so on errors, as far as `count` answers reach. Each is a binomial test at one common level."""

    def at(level: float) -> NDArray[np.int64]:
        needed = np.ceil(bdtrin(np.arange(int(count * rate) + 1), level, rate))
        return needed[needed <= count].astype(int)

    safe, unsafe = (1 - CONFIDENCE) / (count * rate + 1), 1 - CONFIDENCE
    for _ in range(_HALVINGS):
        level = math.sqrt(safe * unsafe)
        safe, unsafe = (level, unsafe) if _chance_of_a_pass(at(level), rate) <= 1 - CONFIDENCE else (safe, level)
    return at(safe)


def _chance_of_a_pass(needed: NDArray[np.int64], rate: float) -> float:
    """Among answers that are each wrong with this probability.

    The first pass, if there is one, has exactly e errors in needed[e] answers for some e. And to be at that point, the
    ranking must first have passed there or earlier. Those equations give the chance of each first pass.
    """
    if not len(needed):
        return 0
    errors = np.arange(len(needed))
    onward = _binomial(np.tril(errors[:, None] - errors), np.tril(needed[:, None] - needed), rate)
    return float(solve_triangular(onward, _binomial(errors, needed, rate), lower=True).sum())


def _binomial(errors: NDArray[np.int64], count: NDArray[np.int64], rate: float) -> NDArray[np.float64]:
    ways = gammaln(count + 1) - gammaln(errors + 1) - gammaln(count - errors + 1)
    return np.exp(ways + errors * math.log(rate) + (count - errors) * math.log1p(-rate))
