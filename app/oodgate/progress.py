"""Telling the user how long work goes: notes through the `oodgate` logger, and bars on a terminal only."""

import logging
from collections.abc import Iterable

from tqdm import tqdm

logger = logging.getLogger("oodgate")
say, warn = logger.info, logger.warning


def with_bar[T](items: Iterable[T], title: str, count: int, unit: str = "image") -> Iterable[T]:
    return tqdm(items, title, count, unit=unit, disable=None)
