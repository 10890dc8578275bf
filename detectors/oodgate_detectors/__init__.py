"""Out-of-distribution detectors: tensors in, scores out. Higher always means more out-of-distribution.

Nothing is imported here, so that `calibration` can be used without torch.
"""


class DetectorError(ValueError):
    """A detector cannot be fitted or calibrated on what it was given. The message says why."""
