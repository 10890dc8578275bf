"""Trying a bundle on this machine: what runs it, whether that agrees with plain torch, and how fast it is."""

from collections.abc import Iterator
from pathlib import Path

import torch

from oodgate.bundle.reader import Bundle
from oodgate.datasets.files import spread
from oodgate.datasets.image_sets import ImageSet
from oodgate.engine.backends import Needs
from oodgate.engine.devices import CPU, resolve_device
from oodgate.engine.replay import MOST_RMS, MOST_SHIFT, PICTURES, Drift, plain_features
from oodgate.engine.selection import Engine, checked_engine, scorer_for
from oodgate.errors import OodgateError
from oodgate.extraction.runner import ProgressRunner
from oodgate.options import GateOptions
from oodgate.predictions.judge import Judge
from oodgate.predictions.outcomes import Scored

_MOST_IMAGES = 200  # plain torch on two cores takes about 15 s over so many
_TIMING_SECONDS = 3
_JPEG_DECODERS = {
    "nvjpeg": "nvJPEG, on the GPU's hardware JPEG engines",
    "nvjpeg-software": "nvJPEG, but not on hardware JPEG engines: one image at a time, partly on the CPU",
    "pillow": "Pillow, on the CPU",
}


def findings(options: GateOptions, folder: Path | None) -> Iterator[tuple[str, str]]:
    """Yields titled lines, each as soon as it is known. Raises where the machine is not fit."""
    files = spread(ImageSet.read(folder).paths, _MOST_IMAGES) if folder else PICTURES
    bundle = Bundle.open(options.bundle)
    device = resolve_device(options.device, bundle.manifest.form)
    yield "Bundle", f"{bundle.manifest.id}, calibrated with {bundle.manifest.calibrated_with or 'an earlier release'}"
    engine = checked_engine(bundle, Needs(device=device, bf16=options.bf16))
    backend = engine.backend.record
    yield "Device", f"{device} ({backend.hardware})"
    yield "Runtime", f"{backend.runtime} in {backend.precision}"
    yield "JPEG decoder", _JPEG_DECODERS[backend.jpeg_decoder]
    for decoder, rate in engine.decoder_rates.items():
        yield "", f"with {decoder}, the check pictures ran at {rate:,.0f} a second"
    if engine.drift is None:
        raise OodgateError("This bundle cannot be checked until it is calibrated again.")
    yield "Threshold", f"holds: the check pictures' scores moved by {engine.drift}"

    read = engine.reader(top=1)
    with ProgressRunner(engine.backend) as runner:
        results = {path: result for path, result in runner.files(files, read, "Scoring") if isinstance(result, Scored)}
        if not results:
            raise OodgateError(f"None of the files in {folder} is a readable image.")
        rate = runner.images_a_second(list(results), read, _TIMING_SECONDS)
        yield "Speed", f"{rate:,.0f} images a second, from file to score"
    if bundle.int8_model:
        yield "Plain torch", "not compared, since int8 is calibrated on its own arithmetic"
    else:
        yield from _against_plain_torch(bundle, engine, results)


def _against_plain_torch(bundle: Bundle, engine: Engine, results: dict[Path, Scored]) -> Iterator[tuple[str, str]]:
    classifier = engine.backend.classifier
    plain = scorer_for(bundle, classifier, CPU)(plain_features(classifier, list(results)))
    scores = torch.tensor([result.score for result in results.values()], dtype=torch.float64)
    classes = torch.tensor([result.classes[0] for result in results.values()])
    judge = Judge(bundle)
    other_decisions = int((judge.threshold.rejects(scores.numpy()) != judge.threshold.rejects(plain.ood.numpy())).sum())
    other_classes = int((classes != plain.log_p.argmax(1)).sum())
    drift = Drift.between(scores, plain.ood, judge.calibration.scores)
    yield "Plain torch", f"on {len(results)} images, the CPU's scores differ by {drift}"
    yield "", f"{other_decisions} decisions and {other_classes} classes differ"
    if not drift.harmless:
        raise OodgateError(
            f"This machine disagrees with plain torch on the CPU. The limits are {MOST_RMS} rms and {MOST_SHIFT} in "
            "the mean. Calibrate the bundle on this machine, and serve it only on machines like it."
        )
