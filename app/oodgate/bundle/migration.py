"""Bringing what an older format stored up to the current one. The files on disk are never changed."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from oodgate.bundle.manifest import Manifest


def current_calibration(stored: dict[str, NDArray[Any]], manifest: Manifest) -> dict[str, NDArray[Any]]:
    """The arrays of calibration.safetensors, as the current format has them."""
    if manifest.format_version > 1:
        return stored
    # Format 1 kept one image of each group, and sorted each array by itself. That is enough for thresholds and
    # p-values. Which image had which score is lost, so the other arrays under images/ stay absent.
    return stored | {"images/group": np.arange(manifest.promise.n)}
