"""Choosing the fastest backend that gives the right results on this machine."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch
from torch import Tensor

from oodgate.bundle.manifest import DOUBT
from oodgate.bundle.reader import Bundle
from oodgate.engine.backends import Backend, Needs, backends
from oodgate.engine.devices import CPU
from oodgate.engine.readout import outcomes
from oodgate.engine.replay import MOST_RMS, MOST_SHIFT, PICTURES, Drift, feature_error, plain_features, replay
from oodgate.engine.runner import Read, Runner
from oodgate.engine.scorer import Scorer
from oodgate.engine.stored_detectors import load_detectors
from oodgate.errors import ModelError
from oodgate.imaging.header import read_header
from oodgate.model.samples import sample_pixels
from oodgate.model.stored import AnyClassifier, StoredClassifier
from oodgate.predictions.outcomes import Scored
from oodgate_detectors.features import Features

_MOST_FEATURE_ERROR = 0.08  # with the default bundle, scores move by about as many deviations
_MOST_INT8_FEATURE_ERROR = 0.8  # int8 is meant to differ, so this catches only a broken model
_IMAGES_WORTH_TIMING_FOR = 2000  # even the slower decoder takes only seconds over fewer
_TIMING_SECONDS = 0.5

logger = logging.getLogger(__name__)


class _DisagreementError(Exception):
    """A backend's results are too far from the expected ones."""


@dataclass(frozen=True)
class Engine:
    """A backend on which a bundle's threshold holds, and that bundle's scorer."""

    backend: Backend
    scorer: Scorer
    drift: Drift | None  # on the check pictures; None where nothing can be compared
    decoder_rates: dict[str, float] = field(default_factory=dict)  # in images a second, if there was a choice

    def reader(self, top: int) -> Read[Scored]:
        """Returns what a runner needs to give each image's score, and its `top` likeliest classes."""
        return lambda tasks, encoded: outcomes(self.scorer(encoded), [top] * len(tasks))


def checked_engine(bundle: Bundle, needs: Needs) -> Engine:
    """Raises if the check pictures' scores have moved on every backend."""
    classifier = StoredClassifier(bundle)
    plain_scorer = scorer_for(bundle, classifier, needs.device)
    expected = _expected_scores(bundle, classifier)
    if expected is None:
        logger.warning(
            "This int8 bundle is too old to say what it scored when it was calibrated, so nothing shows that its "
            "threshold holds on this processor. Run `oodgate calibrate --images DIR` here."
        )
        return Engine(backend_for_calibrating(classifier, needs, bundle.int8_model), plain_scorer, None)

    calibration = bundle.table.calibration(bundle.manifest.detector).scores

    def checked(backend: Backend) -> Engine:
        scorer = plain_scorer
        if needs.serving and backend.runtime.name == "cuda-graphs":
            example = backend.runtime.encode(list(sample_pixels(classifier.preprocessing, 1)))
            scorer = scorer.captured(example, max(backend.runtime.batch_size, len(PICTURES)))
        batches = [(numbers, scorer(encoded)) for numbers, encoded in replay(backend)]
        drift, *by_batch_size = (Drift.between(got.ood.cpu(), expected[rows], calibration) for rows, got in batches)
        if not drift.harmless:
            raise _DisagreementError(f"moves the check pictures' scores by {drift}")
        for other in by_batch_size:
            if not other.rms <= MOST_RMS:  # a small batch says little about the mean
                raise _DisagreementError(f"moves their scores by {other} at one of its batch sizes")
        if bundle.can_bound_errors:
            recorded = torch.tensor(bundle.table.detectors[DOUBT].pictures)
            doubts = Drift.between(batches[0][1].doubt.cpu(), recorded, bundle.table.calibration(DOUBT).scores)
            if not doubts.harmless:
                raise _DisagreementError(f"moves the doubt in their classes by {doubts}")
        return Engine(backend, scorer, drift)

    problem = "The bundle's threshold does not hold on this machine."
    advice = (
        f"The limits are {MOST_RMS} rms and {MOST_SHIFT} in the mean. The bundle was calibrated with "
        f"{bundle.manifest.calibrated_with or 'an earlier release'}. Calibrate it on this machine: "
        "oodgate calibrate --bundle BUNDLE --images DIR --out NEW"
    )
    engine, rates = _fastest_that_agrees(
        backends(classifier, needs, bundle.int8_model), checked, needs, problem, advice
    )
    return replace(engine, decoder_rates=rates)


def backend_for_calibrating(classifier: AnyClassifier, needs: Needs, int8_model: Path | None = None) -> Backend:
    """With no threshold to keep yet, a backend need only give plain torch's features."""
    expected = plain_features(classifier, PICTURES)
    limit = _MOST_INT8_FEATURE_ERROR if int8_model else _MOST_FEATURE_ERROR

    def checked(backend: Backend) -> Backend:
        error = feature_error(backend, expected)
        if not error <= limit:
            raise _DisagreementError(f"gives features that are {error:.1%} from plain torch's")
        return backend

    problem = f"{classifier.record.name} does not run correctly on this machine."
    advice = f"The limit is {limit:.0%}."
    return _fastest_that_agrees(backends(classifier, needs, int8_model), checked, needs, problem, advice)[0]


def scorer_for(bundle: Bundle, classifier: AnyClassifier, device: torch.device) -> Scorer:
    serving = bundle.manifest.detector
    detectors = load_detectors(bundle, [serving, DOUBT] if bundle.can_bound_errors else [serving], device)
    return Scorer(classifier.head, detectors[serving], detectors[DOUBT] if bundle.can_bound_errors else None, device)


def picture_features(backend: Backend) -> Features:
    """Returns the check pictures' features on the CPU, so that a bundle can record their scores."""
    _, encoded = next(replay(backend))
    return Features(encoded.pooled.cpu(), encoded.stage.cpu(), backend.classifier.head, encoded.reference.cpu())


def _expected_scores(bundle: Bundle, classifier: AnyClassifier) -> Tensor | None:
    recorded = bundle.table.detectors[bundle.manifest.detector].pictures
    if recorded is not None:
        return torch.tensor(recorded)
    if bundle.int8_model:
        return None
    return scorer_for(bundle, classifier, CPU)(plain_features(classifier, PICTURES)).ood


def _fastest_that_agrees[T](
    candidates: Iterable[list[Backend]], checked: Callable[[Backend], T], needs: Needs, problem: str, advice: str
) -> tuple[T, dict[str, float]]:
    """Takes the first runtime that passes the check, with its fastest decoder that does. Returns their rates too."""
    disagreements = []

    def agreeing(same_runtime: list[Backend]) -> list[tuple[Backend, T]]:
        passed = []
        for backend in same_runtime:
            try:
                passed.append((backend, checked(backend)))
            except _DisagreementError as error:
                disagreements.append(f"{backend.record} {error}.")
        return passed

    # No name is kept for a runtime that fails, so its memory is free for the next.
    passed = next(filter(None, map(agreeing, candidates)), None)
    if passed is None and not disagreements:
        raise ModelError("The model does not run on this GPU, for the reason above. Free it, or give --device cpu.")
    if passed is None:
        raise ModelError("\n".join([problem, *disagreements, advice]))
    has_choice = len(passed) > 1 and needs.images >= _IMAGES_WORTH_TIMING_FOR
    rates = {backend.jpeg_decoder: _rate(backend, needs) for backend, _ in passed if has_choice}
    backend, result = max(passed, key=lambda pair: rates.get(pair[0].jpeg_decoder, 0))
    for disagreement in disagreements:
        logger.warning("%s Using %s instead.", disagreement, backend.record)
    return result, rates


def _rate(backend: Backend, needs: Needs) -> float:
    """Times the model too, since a decoder on the GPU takes some of the model's time."""
    files = [path for path in PICTURES if read_header(path.read_bytes()).plain_jpeg]
    with Runner(backend, needs.decoders) as runner:
        _while_starting, rate = (
            runner.images_a_second(files, lambda tasks, _: [None] * len(tasks), _TIMING_SECONDS) for _ in range(2)
        )
    return rate
