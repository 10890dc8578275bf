"""Making a classifier's int8 model, and refusing one that has lost its accuracy."""

from pathlib import Path

import torch
from torch import Tensor

from oodgate.datasets.files import spread
from oodgate.datasets.image_sets import ImageSet
from oodgate.engine.backends import Needs
from oodgate.engine.devices import CPU
from oodgate.engine.runtimes import export
from oodgate.engine.runtimes.base import Runtime
from oodgate.engine.runtimes.export_cache import cached_export
from oodgate.engine.runtimes.openvino_cpu import OpenVinoRuntime
from oodgate.engine.selection import backend_for_calibrating
from oodgate.errors import ModelError, OodgateError
from oodgate.extraction.features import decoded
from oodgate.extraction.runner import ProgressRunner
from oodgate.fitting.split import surely_fit_images
from oodgate.imaging.decode import Pixels
from oodgate.model.classifier import Classifier
from oodgate.openvino_core import save_model
from oodgate.progress import say

IMAGES = 200  # to set the ranges on, and as many to try the result on
_MOST_ACCURACY_LOST = 0.03


def quantise_for_fit(classifier: Classifier, sets: list[ImageSet], holdout: float | None, path: Path) -> list[Path]:
    """Returns the images that set the ranges."""
    files = surely_fit_images(sets[0], holdout, IMAGES)
    quantise(classifier, files, spread(sets[-1].paths, IMAGES), path)
    return files


def quantise(classifier: Classifier, files: list[Path], trial_files: list[Path], path: Path) -> None:
    exact = backend_for_calibrating(classifier, Needs(device=CPU))
    with ProgressRunner(exact) as runner:
        images, trial = decoded(runner, files, "Images for int8"), decoded(runner, trial_files, "Images to try it on")
    if not (images and trial):
        raise OodgateError("None of the images chosen for quantising could be read.")
    say("Quantising to int8.")
    model = export.quantise(cached_export(classifier), images, has_reference=bool(classifier.reference_record))

    # No labels are needed: the classifier's own probabilities say what each changed answer is likely to cost.
    probabilities = _logits(classifier, exact.runtime, trial).softmax(1)
    answers = _logits(classifier, OpenVinoRuntime(model, "int8", exact.runtime.batch_size), trial).argmax(1)
    changed = float((answers != probabilities.argmax(1)).float().mean())
    lost = float((probabilities.amax(1) - probabilities.gather(1, answers[:, None])[:, 0]).mean())
    finding = (
        f"int8 changes {changed:.1%} of {len(trial)} answers, and costs about {100 * lost:.1f} points of accuracy."
    )
    if not lost <= _MOST_ACCURACY_LOST:
        raise ModelError(
            f"{finding} The limit is {100 * _MOST_ACCURACY_LOST:g}, so fit this model without --precision."
        )
    say(finding)
    save_model(model, path)


def _logits(classifier: Classifier, runtime: Runtime, images: list[Pixels]) -> Tensor:
    batches = (images[start : start + runtime.batch_size] for start in range(0, len(images), runtime.batch_size))
    return classifier.head(torch.cat([runtime.encode(list(map(torch.tensor, b))).pooled for b in batches]))
