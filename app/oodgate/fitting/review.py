"""Stopping a calibration whose images the old bundle finds strange, until a person has looked at them."""

import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.stats import betabinom

from oodgate.bundle.reader import Bundle
from oodgate.datasets.agreement import Classes
from oodgate.datasets.files import spread
from oodgate.imaging.decode import decode
from oodgate.imaging.files import read_image
from oodgate.reports.thumbnails import Thumbnail, render
from oodgate_detectors.calibration import Calibration, Threshold
from oodgate_detectors.quality import Scores

_SIGNIFICANCE = 0.01
_MOST_THUMBNAILS = 96


def beyond_chance(old: Threshold, new: Calibration) -> bool:
    """Whether the old threshold rejects more of the new scores than the luck of both draws explains."""
    draws = len(new.views[0])
    # Copies add no evidence, so each view's share is taken as a count among the distinct images.
    rejected = max(round(draws * np.mean(old.rejects(np.array(view)))) for view in new.views)
    return bool(betabinom.sf(rejected - 1, draws, old.k, old.n + 1 - old.k) < _SIGNIFICANCE)


@dataclass(frozen=True)
class Review:
    """The new images as the old bundle's own detector sees them."""

    bundle: Bundle
    paths: list[Path]
    predicted: Classes
    scores: Scores
    old: Threshold
    new: Threshold

    @property
    def rejected(self) -> int:
        return int(self.old.rejects(self.scores).sum())

    def write_beside(self, out: Path) -> Path:
        out = out.resolve()
        out.parent.mkdir(parents=True, exist_ok=True)
        folder = out.parent if os.access(out.parent, os.W_OK) else Path(tempfile.mkdtemp())  # out may be a mount point
        strangest = np.argsort(-self.scores)
        above = self.new.rejects(self.scores[strangest])
        between = ~above & self.old.rejects(self.scores[strangest])
        page = folder / f"{out.name}-review.html"
        page.write_bytes(
            render(
                "review.html",
                review=self,
                manifest=self.bundle.manifest,
                above=self._gallery(strangest[above]),
                between=self._gallery(strangest[between]),
            )
        )
        return page

    def _gallery(self, rows: Classes) -> tuple[int, list[Thumbnail]]:
        """Returns how many there are, and an even choice of them."""
        manifest, thumbnails = self.bundle.manifest, []
        for row in spread(rows.tolist(), _MOST_THUMBNAILS):
            pixels = decode(read_image(self.paths[row]), manifest.preprocessing)
            label = manifest.labels[self.predicted[row]]
            thumbnails.append(Thumbnail.of(pixels, str(self.paths[row]), label, self.scores[row]))
        return len(rows), thumbnails
