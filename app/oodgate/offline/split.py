"""Which images fit the detectors, and which set the threshold."""

from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor

from oodgate.errors import OodgateError
from oodgate.offline.calibrate import usable_rows
from oodgate.offline.duplicates import Fingerprints, first_of_each
from oodgate.offline.extraction import Extracted
from oodgate.offline.runner import say
from oodgate_detectors.calibration import threshold_rank
from oodgate_detectors.fitset import MIN_IMAGES


@dataclass(frozen=True)
class Split:
    fit_rows: Tensor
    fit_groups: Tensor
    fingerprints: Fingerprints  # of the fit rows
    calibration: Extracted
    calibration_rows: Tensor


def check_counts(fit: int, calibration: int, false_alarm_rate: float) -> None:
    threshold_rank(calibration, false_alarm_rate)
    if fit < MIN_IMAGES:
        raise OodgateError(f"A fit needs at least {MIN_IMAGES} distinct fit images, and there are {fit}.")


def with_calibration_set(
    images: Extracted, calibration: Extracted, similarity: float, false_alarm_rate: float
) -> Split:
    fingerprints = Fingerprints.of(images.sketches, similarity)
    groups, rows = _groups(fingerprints), usable_rows(calibration, fingerprints, false_alarm_rate)
    check_counts(len(groups.unique()), len(rows), false_alarm_rate)
    return Split(torch.arange(len(images)), groups, fingerprints, calibration, rows)


def with_holdout(
    images: Extracted, fraction: float, already_used: set[Path], similarity: float, false_alarm_rate: float
) -> Split:
    """Holds out whole groups of near-duplicates, and counts each once: a burst is one draw, not ten."""
    fingerprints = Fingerprints.of(images.sketches, similarity)
    groups = _groups(fingerprints)
    firsts = first_of_each(groups)
    used_groups = groups[torch.tensor([path in already_used for path in images.paths])]
    free = firsts[~torch.isin(groups[firsts], used_groups)]
    shuffled = free[torch.randperm(len(free), generator=torch.Generator().manual_seed(0))]
    held_out = shuffled[: round(fraction * len(firsts))].sort().values
    check_counts(len(firsts) - len(held_out), len(held_out), false_alarm_rate)
    (rows,) = torch.where(~torch.isin(groups, groups[held_out]))
    return Split(rows, groups[rows], replace(fingerprints, codes=fingerprints.codes[rows]), images, held_out)


def _groups(fingerprints: Fingerprints) -> Tensor:
    groups = fingerprints.groups()
    if (distinct := len(groups.unique())) < len(groups):
        hint = " If they are distinct images that just look alike, raise --duplicate-similarity." * (
            2 * distinct < len(groups)
        )
        say(f"The {len(groups)} images are {distinct} once duplicates and near-duplicates are grouped.{hint}")
    return groups
