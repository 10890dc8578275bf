"""Comparing methods during a fit, without the images that will set the threshold."""

from oodgate_detectors.detector import Detector
from oodgate_detectors.features import Features
from oodgate_detectors.fitset import FitSet
from oodgate_detectors.quality import auroc


def trial_auroc(method: type[Detector], data: FitSet, outliers: Features) -> float:
    smaller, held_out = data.trial
    detector = smaller.fitted(method)
    return auroc(detector.score(held_out).numpy(), detector.score(data.widened(outliers)).numpy())
