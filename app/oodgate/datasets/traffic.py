"""Folders of traffic, as the server keeps them."""

import os
from pathlib import Path

from oodgate.datasets.answers_file import absolute, fits_in_a_sheet
from oodgate.datasets.files import short_hash
from oodgate.datasets.image_sets import ImageSet
from oodgate.errors import OodgateError
from oodgate.progress import warn
from oodgate_detectors.calibration import images_needed

_ENOUGH_TO_CALIBRATE = 2000  # more would lower the threshold little, and each 20 of them cost a question


def traffic_in(images: Path, answers: Path) -> list[Path]:
    """Returns absolute paths. The answers may lie among the images."""
    paths = [path for path in map(absolute, ImageSet.read(images).paths) if path != absolute(answers)]
    usable = list(filter(fits_in_a_sheet, paths))
    if len(usable) < len(paths):
        warn(f"Left out {len(paths) - len(usable)} files whose names a CSV file cannot hold.")
    return usable


def was_kept_for_its_score(path: Path) -> bool:
    """Whether it is from `--capture-dir`, and so is no fair sample."""
    return path.match("rejected-????????T??????Z-*")


def sample_to_calibrate(traffic: list[Path], false_alarm_rate: float) -> list[Path]:
    """Returns a fair sample in a random order, which changes little as files come and go."""
    fair = [path for path in traffic if not was_kept_for_its_score(path)]
    if not fair:
        raise OodgateError("These are rejected images, and a threshold needs a fair sample. Use those of --sample-dir.")
    fair.sort(key=lambda path: short_hash(os.fsencode(Path(*path.parts[-2:]))))
    return fair[: max(_ENOUGH_TO_CALIBRATE, 3 * images_needed(false_alarm_rate))]
