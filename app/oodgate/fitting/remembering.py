"""A new bundle's memory, which is what teaching will need of its images."""

import math

import torch

from oodgate.bundle.memory import Memory
from oodgate.extraction.looks import usual_range
from oodgate.fitting.calibration_set import CalibrationSet
from oodgate.synthetic.probes import PROBES
from oodgate_detectors.features import Features
from oodgate_detectors.fitset import FitSet
from oodgate_detectors.learning import UNKNOWN, Examples
from oodgate_detectors.view import View

_MOST_FIT_IMAGES, _MOST_OUTLIERS = 1200, 300  # each costs every request a little


def memory_of(data: FitSet, calibration: CalibrationSet, pictures: Features) -> Memory:
    sample, classes = data.balanced_sample(_MOST_FIT_IMAGES)
    view = View.of(sample)
    vectors = view.vectors(sample)
    if data.outliers is not None:
        outliers = view.vectors(data.outliers[:: math.ceil(len(data.outliers) / _MOST_OUTLIERS)])
        vectors, classes = torch.cat([vectors, outliers]), torch.cat([classes, torch.full([len(outliers)], UNKNOWN)])
    assert data.probes is not None
    return Memory(
        view=view,
        fit_images=Examples(vectors.half(), classes),
        usual_looks=usual_range(calibration.extracted.looks),
        probes=dict(zip(PROBES, view.vectors(data.probes).half().chunk(len(PROBES)), strict=True)),
        pictures=view.vectors(pictures).half(),
        held_out=calibration.held_out(view),
    )
