"""Measuring every detector of a bundle on in-distribution and OOD images, in one pass over each."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from oodgate.bundle.reader import Bundle
from oodgate.datasets.agreement import wrong_order
from oodgate.datasets.files import short_names, spread
from oodgate.datasets.image_sets import ImageSet
from oodgate.datasets.labelling import labels_of
from oodgate.datasets.sheets import with_labels
from oodgate.engine.backends import Needs
from oodgate.engine.devices import resolve_device
from oodgate.engine.selection import checked_engine
from oodgate.engine.stored_detectors import load_detectors
from oodgate.errors import OodgateError
from oodgate.extraction.features import Extracted, decoded, extract, extract_pixels
from oodgate.extraction.runner import ProgressRunner
from oodgate.fitting.known_images import KnownImages
from oodgate.imaging.decode import Pixels, decode
from oodgate.imaging.files import read_image
from oodgate.model.labels import ClassNames
from oodgate.options import EvaluateOptions
from oodgate.predictions.judge import Judge
from oodgate.progress import with_bar
from oodgate.synthetic import corruptions, harmless
from oodgate_detectors.calibration import REPEATS_A_FIT_IMAGE, Threshold
from oodgate_detectors.detector import Detector
from oodgate_detectors.fitset import UNLABELLED
from oodgate_detectors.methods.odin import odin
from oodgate_detectors.quality import Estimate, Scores, auroc_estimate, fpr95_estimate, share

_CORRUPTED_IMAGES = 300
_UNCHANGED = "unchanged"


@dataclass(frozen=True)
class ScoredSet:
    names: list[str]
    picture: Callable[[int], Pixels]
    predicted: np.ndarray
    scores: dict[str, Scores]  # by detector, in float64


@dataclass(frozen=True)
class Measurements:
    bundle: Bundle
    judge: Judge
    inliers: ScoredSet
    labels: np.ndarray
    outliers: dict[str, ScoredSet]
    own_sets: list[str]  # those of the outliers that the user gave
    unknown_share: float  # of traffic, at which to report the total error
    changed: dict[str, Scores]  # the serving detector's, for some inliers before and after harmless changes
    repeats: int  # in-distribution images that are fit images, or copies of each other
    skipped: list[tuple[Path, str]]  # unreadable files, and why
    wrong_order: str | None  # what to say, if the labels fit the classes far better in another order

    @functools.cached_property
    def thresholds(self) -> dict[str, Threshold]:
        bundle, rate = self.bundle, self.bundle.manifest.promise.false_alarm_rate
        return {name: bundle.table.calibration(name).threshold(rate) for name in bundle.manifest.detectors}

    @functools.cached_property
    def figures(self) -> dict[str, Any]:
        """Returns what `--json` writes, in percent and with 95% intervals."""
        manifest = self.bundle.manifest
        labelled, right = self.labels != UNLABELLED, self.labels == self.inliers.predicted
        at_threshold = {}
        for name, threshold in self.thresholds.items():
            rejected = threshold.rejects(self.inliers.scores[name])
            at_threshold[name] = {
                "threshold": threshold.value,
                **rate_fields("false_alarms", rejected),
                **rate_fields("accuracy_on_accepted", right[labelled & ~rejected]),
            }
        return {
            "bundle": manifest.id,
            "detector": manifest.detector,
            "promised_false_alarms": 100 * manifest.promise.false_alarm_rate,
            "images": {"id": len(self.labels), "ood": {name: len(s.names) for name, s in self.outliers.items()}},
            "skipped": len(self.skipped),
            "skipped_files": [{"path": str(path), "reason": reason} for path, reason in self.skipped],
            **rate_fields("accuracy", right[labelled]),
            "detectors": {
                name: {ood: self._against(name, ood) for ood in self.outliers} for name in self.inliers.scores
            },
            "at_threshold": at_threshold,
            "harmless_changes": {name: self._after(name) for name in self.changed},
        }

    @property
    def leading_sets(self) -> list[str]:
        """The user's own OOD sets, or else the damaged copies."""
        return self.own_sets or list(self.outliers)

    @property
    def breaks_its_promise(self) -> bool:
        served = self.figures["at_threshold"][self.bundle.manifest.detector]
        return served["false_alarms_ci"][0] > self.figures["promised_false_alarms"]

    def rejected(self, images: ScoredSet) -> np.ndarray:
        return self.judge.threshold.rejects(images.scores[self.bundle.manifest.detector])

    def ranking(self) -> list[dict[str, Any]]:
        """Returns each detector's means over the OOD sets, from the one that catches the most."""
        rows = []
        for name, sets in self.figures["detectors"].items():
            keys = [key for key in ("auroc", "fpr95", "caught") if key in next(iter(sets.values()))]
            means = {key: float(np.mean([figures[key] for figures in sets.values()])) for key in keys}
            rows.append({"name": name, **means, **self.figures["at_threshold"].get(name, {})})
        return sorted(rows, key=lambda row: (-row.get("caught", 0), -row["auroc"]))

    def _after(self, change: str) -> dict[str, Any]:
        scores, deviation = self.changed[change], np.std(self.judge.calibration.scores)
        moved = float(np.sqrt(np.mean((scores - self.changed[_UNCHANGED]) ** 2)) / deviation)
        return rate_fields("false_alarms", self.judge.threshold.rejects(scores)) | {"deviations_moved": moved}

    def _against(self, detector: str, ood: str) -> dict[str, Any]:
        inliers, outliers = self.inliers.scores[detector], self.outliers[ood].scores[detector]
        figures = _fields("auroc", auroc_estimate(inliers, outliers))
        figures |= _fields("fpr95", fpr95_estimate(inliers, outliers))
        if detector in self.thresholds:
            figures |= rate_fields("caught", self.thresholds[detector].rejects(outliers))
        return figures


def measure(options: EvaluateOptions) -> Measurements:
    bundle = Bundle.open(options.bundle)
    manifest, detectors = bundle.manifest, load_detectors(bundle)
    damages = {f"{f}-{strength}": (f, strength) for f in corruptions.FAMILIES for strength in corruptions.STRENGTHS}
    clashes = damages.keys() & options.ood.keys()
    if options.corruptions and clashes:
        raise OodgateError(f"--corruptions makes a set named {min(clashes)}. Give your --ood set another name.")
    names = ClassNames.of(manifest)
    id_images = with_labels(ImageSet.read(options.id), names)
    ood_files = {name: ImageSet.read(source).paths for name, source in options.ood.items()}
    count = len(id_images.paths) + sum(map(len, ood_files.values()))
    engine = checked_engine(bundle, Needs(device=resolve_device(options.device, manifest.form), images=count))
    with ProgressRunner(engine.backend) as runner:

        def scored(extracted: Extracted, names: list[str], picture: Callable[[int], Pixels]) -> ScoredSet:
            scores = _scores(detectors, extracted)
            if options.odin:
                scores["odin"] = _odin_scores(runner, map(picture, range(len(names))), len(names))
            return ScoredSet(names, picture, extracted.predicted, scores)

        def scored_files(extracted: Extracted) -> ScoredSet:
            paths = extracted.paths
            return scored(extracted, short_names(paths), lambda i: decode(read_image(paths[i]), manifest.preprocessing))

        inliers = extract(runner, id_images.paths, "In-distribution")
        scored_inliers = scored_files(inliers)
        labels = labels_of(id_images, inliers.paths, names, inliers.predicted)
        outliers = {name: scored_files(extract(runner, files, name)) for name, files in ood_files.items()}
        changed = {}
        if options.corruptions:
            paths = spread(inliers.paths, _CORRUPTED_IMAGES)
            rows = spread(list(range(len(inliers))), _CORRUPTED_IMAGES)
            changed[_UNCHANGED] = scored_inliers.scores[manifest.detector][rows]
            changed |= _changed_scores(runner, detectors[manifest.detector], paths)
            clean = decoded(runner, paths, "Images to corrupt")
            for name, (family, strength) in damages.items():
                picture = functools.partial(corruptions.corrupt, clean, family=family, strength=strength)
                extracted = extract_pixels(runner, map(picture, range(len(clean))), len(clean), name)
                outliers[name] = scored(extracted, short_names(paths), picture)
        return Measurements(
            bundle=bundle,
            judge=Judge(bundle),
            inliers=scored_inliers,
            labels=labels,
            outliers=outliers,
            own_sets=list(options.ood),
            unknown_share=options.unknown_share,
            changed=changed,
            repeats=_repeats(bundle, inliers),
            skipped=runner.skipped,
            wrong_order=wrong_order(manifest.labels, labels, inliers.predicted),
        )


def _changed_scores(runner: ProgressRunner, detector: Detector, paths: list[Path]) -> dict[str, Scores]:
    preprocessing = runner.backend.classifier.preprocessing
    scores: dict[str, Scores] = {}
    for change in harmless.CHANGES:
        images = (harmless.changed(read_image(path), change, preprocessing) for path in paths)
        scores |= _scores({change: detector}, extract_pixels(runner, images, len(paths), change))
    return scores


def _repeats(bundle: Bundle, inliers: Extracted) -> int:
    groups = KnownImages.of(bundle).groups_of_new(inliers.sketches)
    repeats = len(inliers) - len(groups[groups != REPEATS_A_FIT_IMAGE].unique())
    return repeats if repeats >= 0.02 * len(inliers) else 0  # a few look-alikes turn up in any set, and move nothing


def _scores(detectors: dict[str, Detector], extracted: Extracted) -> dict[str, Scores]:
    """Makes one pass over the features, which are on disk."""
    scores = defaultdict(list)
    for features in extracted.chunks():
        for name, detector in detectors.items():
            scores[name].append(detector.score(features))
    return {name: torch.cat(parts).double().numpy() for name, parts in scores.items()}


def _odin_scores(runner: ProgressRunner, images: Iterable[Pixels], count: int) -> Scores:
    backbone = runner.backend.classifier.backbone
    inputs = (backbone.normalise(torch.tensor(image)[None]) for image in with_bar(images, "ODIN", count))
    return np.array([odin(backbone.logits, image).item() for image in inputs])


def _fields(name: str, estimate: Estimate) -> dict[str, Any]:
    return {name: estimate.value, f"{name}_ci": [estimate.low, estimate.high]}


def rate_fields(name: str, outcomes: np.ndarray) -> dict[str, Any]:
    return _fields(name, share(int(outcomes.sum()), len(outcomes))) if len(outcomes) else {}
