"""Out-of-distribution detectors: tensors in, scores out. Higher always means more out-of-distribution.

Notation: z is the penultimate feature, W and b the classifier's last layer, l = Wz + b, p = softmax(l).
Nothing is imported here, so that `calibration` can be used without torch.
"""


class DetectorError(ValueError):
    """A detector cannot be fitted or calibrated on what it was given. The message says why."""
