"""Which images fit the detectors, and which set the threshold."""

from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from oodgate.datasets.image_sets import ImageSet
from oodgate.errors import OodgateError
from oodgate.extraction.duplicates import Fingerprints, first_of_each, joined
from oodgate.extraction.features import Extracted
from oodgate.fitting.calibration_set import CalibrationSet
from oodgate.fitting.known_images import KnownImages
from oodgate.options import FitOptions
from oodgate.progress import say
from oodgate_detectors.calibration import REPEATS_A_FIT_IMAGE, threshold_rank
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


def surely_fit_images(images: ImageSet, holdout: float | None, most: int) -> list[Path]:
    """Returns a sample for choices that come before the split. It takes whole groups, to leave others to hold out."""
    by_group = defaultdict(list)
    for path in images.paths:
        by_group[images.groups.get(path, path) if holdout else path].append(path)
    groups = list(by_group.values())
    shuffled = [path for index in np.random.default_rng(0).permutation(len(groups)) for path in groups[index]]
    share = 0.75 * (1 - holdout) if holdout else 1
    return shuffled[: min(most, round(share * len(shuffled)))]


def split(options: FitOptions, images: ImageSet, extracted: list[Extracted], used: set[Path]) -> Split:
    """Images that were `used` to choose or quantise the classifier are never held out."""
    similarity, rate = options.duplicate_similarity, options.false_alarm_rate
    if options.holdout is None:
        return with_calibration_set(extracted[0], extracted[1], similarity, rate)
    return with_holdout(extracted[0], options.holdout, images.groups, used, similarity, rate)


def with_calibration_set(
    images: Extracted, calibration: Extracted, similarity: float, false_alarm_rate: float
) -> Split:
    fingerprints = Fingerprints.of(images.sketches, similarity)
    groups = _duplicate_groups(fingerprints)
    chosen = CalibrationSet.apart_from(KnownImages(fingerprints), calibration, false_alarm_rate)
    check_counts(len(groups.unique()), len(chosen.distinct_rows), false_alarm_rate)
    return Split(torch.arange(len(images)), groups, fingerprints, chosen)


def with_holdout(
    images: Extracted,
    fraction: float,
    users_groups: dict[Path, str],
    already_used: set[Path],
    similarity: float,
    false_alarm_rate: float,
) -> Split:
    """Keeps near-duplicates on one side, and each of the user's groups too."""
    fingerprints = Fingerprints.of(images.sketches, similarity)
    groups = _duplicate_groups(fingerprints)
    units = joined(groups, [users_groups.get(path) for path in images.paths])
    firsts, shuffle = first_of_each(groups), torch.Generator().manual_seed(0)
    used = units[torch.tensor([path in already_used for path in images.paths])]
    calibrates = torch.isin(units, _about_a_share(units[firsts], fraction, used, shuffle))
    held_out = int(calibrates[firsts].sum())
    if users_groups:
        say(f"Holding out {len(units[calibrates].unique())} of {len(units.unique())} groups, with {held_out} images.")
    check_counts(len(firsts) - held_out, held_out, false_alarm_rate)

    # A scene that recurs in traffic may have fallen on the fit's side. Its share of the repeats stands in for it.
    repeats = ~calibrates & (torch.rand(len(images), generator=shuffle) < fraction)
    repeats[firsts] = False
    (fit_rows,), (rows,) = torch.where(~calibrates), torch.where(calibrates | repeats)
    calibration = CalibrationSet(images, rows, groups.masked_fill(repeats, REPEATS_A_FIT_IMAGE)[rows])
    fit_fingerprints = replace(fingerprints, codes=fingerprints.codes[fit_rows])
    return Split(fit_rows, groups[fit_rows], fit_fingerprints, calibration)


def _about_a_share(units: Tensor, fraction: float, barred: Tensor, shuffle: torch.Generator) -> Tensor:
    """Draws whole units at random, while that brings their images closer to the share. `units` has one an image."""
    sizes, wanted, chosen = units.bincount(), round(fraction * len(units)), list[int]()
    sizes[barred] = 0
    order = torch.randperm(len(sizes), generator=shuffle)
    for unit, size in zip(order.tolist(), sizes[order].tolist(), strict=True):
        if 0 < size < 2 * wanted:
            chosen.append(unit)
            wanted -= size
    return torch.tensor(chosen, dtype=torch.long)


def _duplicate_groups(fingerprints: Fingerprints) -> Tensor:
    groups = fingerprints.groups()
    distinct = len(groups.unique())
    if distinct < len(groups):
        say(f"The {len(groups)} images are {distinct} once duplicates and near-duplicates are grouped.")
    if 2 * distinct < len(groups):
        say("If they are distinct images that just look alike, raise --duplicate-similarity.")
    return groups
