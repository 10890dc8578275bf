"""Which images fit the detectors, and which set the threshold."""

from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor

from oodgate.errors import OodgateError
from oodgate.offline.calibration_set import CalibrationSet
from oodgate.offline.duplicates import Fingerprints, first_of_each
from oodgate.offline.extraction import Extracted
from oodgate.offline.progress import say
from oodgate_detectors.calibration import threshold_rank
from oodgate_detectors.fitset import MIN_IMAGES


@dataclass(frozen=True)
class Split:
    fit_rows: Tensor
    fit_groups: Tensor
    fingerprints: Fingerprints  # of the fit rows
    calibration: CalibrationSet


def check_counts(fit: int, calibration: int, false_alarm_rate: float) -> None:
    threshold_rank(calibration, false_alarm_rate)
    if fit < MIN_IMAGES:
        raise OodgateError(f"A fit needs at least {MIN_IMAGES} distinct fit images, and there are {fit}.")


def with_calibration_set(
    images: Extracted, calibration: Extracted, similarity: float, false_alarm_rate: float
) -> Split:
    fingerprints = Fingerprints.of(images.sketches, similarity)
    groups = _groups(fingerprints)
    chosen = CalibrationSet.apart_from(fingerprints, calibration, false_alarm_rate)
    check_counts(len(groups.unique()), len(chosen.distinct_rows), false_alarm_rate)
    return Split(torch.arange(len(images)), groups, fingerprints, chosen)


def with_holdout(
    images: Extracted, fraction: float, already_used: set[Path], similarity: float, false_alarm_rate: float
) -> Split:
    """Holds out whole groups of near-duplicates."""
    fingerprints = Fingerprints.of(images.sketches, similarity)
    groups = _groups(fingerprints)
    firsts = first_of_each(groups)
    used_groups = groups[torch.tensor([path in already_used for path in images.paths])]
    free = firsts[~torch.isin(groups[firsts], used_groups)]
    shuffled = free[torch.randperm(len(free), generator=torch.Generator().manual_seed(0))]
    held_out = shuffled[: round(fraction * len(firsts))].sort().values
    check_counts(len(firsts) - len(held_out), len(held_out), false_alarm_rate)
    calibrates = torch.isin(groups, groups[held_out])
    (fit_rows,), (calibration_rows,) = torch.where(~calibrates), torch.where(calibrates)
    fit_fingerprints = replace(fingerprints, codes=fingerprints.codes[fit_rows])
    calibration = CalibrationSet(images, calibration_rows, groups[calibration_rows])
    return Split(fit_rows, groups[fit_rows], fit_fingerprints, calibration)


def _groups(fingerprints: Fingerprints) -> Tensor:
    groups = fingerprints.groups()
    distinct = len(groups.unique())
    if distinct < len(groups):
        say(f"The {len(groups)} images are {distinct} once duplicates and near-duplicates are grouped.")
    if 2 * distinct < len(groups):
        say("If they are distinct images that just look alike, raise --duplicate-similarity.")
    return groups
