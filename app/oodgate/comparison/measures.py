"""Two bundles on the same images: what changes, and whether the new one is worse beyond chance."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from oodgate.bundle.reader import Bundle
from oodgate.bundle.table import Array
from oodgate.datasets.image_sets import ImageSet
from oodgate.datasets.labelling import labels_of
from oodgate.datasets.sheets import with_labels
from oodgate.errors import OodgateError
from oodgate.model.labels import ClassNames
from oodgate.options import CompareOptions, GateOptions, PredictOptions
from oodgate.predictions.replies import Prediction
from oodgate.scoring.files import replies
from oodgate_detectors.fitset import UNLABELLED
from oodgate_detectors.quality import auroc, auroc_gain, chance_of_so_many_gains

IN_DISTRIBUTION, CAUGHT = "in-distribution", "Caught: "
_SIGNIFICANCE = 0.05  # for all the measures together


class Pair(NamedTuple):
    path: Path
    old: Prediction
    new: Prediction


@dataclass(frozen=True)
class Measure:
    name: str
    old: float  # in percent
    new: float
    p_worse: float  # the chance of a change this much for the worse, between bundles that are as good
    p_better: float
    excuse: str = ""  # why being worse at this does not count
    finding: str = ""  # "worse" or "better", if beyond chance
    floor: float | None = None  # the user's own, which then decides alone

    @property
    def fails(self) -> bool:
        return self.finding == "worse" and not self.excuse if self.floor is None else self.new < self.floor


@dataclass(frozen=True)
class Comparison:
    """What two bundles made of the same images. `worse_at` is empty if the new one may be rolled out."""

    old: Bundle = field(repr=False)
    new: Bundle = field(repr=False)
    sets: dict[str, list[Pair]] = field(repr=False)
    measures: list[Measure]
    wrong_when_accepted: tuple[float, float] | None  # of the labelled images, in percent, old and new

    @property
    def worse_at(self) -> list[str]:
        failed = [measure.name for measure in self.measures if measure.fails]
        has_lost_a_promise = self.old.manifest.error_rate and not self.new.manifest.error_rate
        return [*failed, "Promise on errors"] if has_lost_a_promise else failed

    def changes(self, name: str) -> list[Pair]:
        """Returns the images of a set whose answer changed. For an OOD image only the decision counts."""
        return [
            pair
            for pair in self.sets[name]
            if pair.old.decision != pair.new.decision or (name == IN_DISTRIBUTION and pair.old.label != pair.new.label)
        ]


def measure(options: CompareOptions) -> Comparison:
    old, new = Bundle.open(options.old), Bundle.open(options.new)
    if IN_DISTRIBUTION in options.ood:
        raise OodgateError(f"Give your --ood set another name than {IN_DISTRIBUTION}.")
    images = {name: ImageSet.read(source) for name, source in {IN_DISTRIBUTION: options.id, **options.ood}.items()}
    images[IN_DISTRIBUTION] = with_labels(images[IN_DISTRIBUTION], ClassNames.of(new.manifest))
    files = list(dict.fromkeys(path for own in images.values() for path in own.paths))

    def predictions(bundle: Bundle, title: str) -> dict[Path, Prediction]:
        answered = replies(GateOptions(bundle.path, options.device, options.bf16), files, title, PredictOptions(top=1))
        return {path: reply for path, reply in answered if isinstance(reply, Prediction)}

    before, after = predictions(old, "Old bundle"), predictions(new, "New bundle")
    sets = {
        name: [Pair(path, before[path], after[path]) for path in own.paths if path in before and path in after]
        for name, own in images.items()
    }
    for name, pairs in sets.items():
        if not pairs:
            raise OodgateError(f"No file in {images[name].source} is an image that both bundles can read.")

    known = sets[IN_DISTRIBUTION]
    labelled, right = _right_answers(old, new, images[IN_DISTRIBUTION], known)
    measures = list(_on_known_images(old, new, known, right))
    for name in options.ood:
        measures += _on_ood_images(name, sets[name], known, options.min_caught)
    if before.keys() != after.keys():
        measures.append(_paired("Files read", [(path in before, path in after) for path in files]))
    level = _SIGNIFICANCE / len(measures)
    findings = ("worse" if m.p_worse < level else "better" if m.p_better < level else "" for m in measures)
    measures = [dataclasses.replace(m, finding=f) for m, f in zip(measures, findings, strict=True)]
    accepted = ~np.array(_rejections(known))[labelled]
    old_wrong, new_wrong = 100 * (accepted & ~right).sum(0) / accepted.sum(0).clip(1)
    return Comparison(old, new, sets, measures, (old_wrong, new_wrong) if labelled.any() else None)


def _right_answers(old: Bundle, new: Bundle, images: ImageSet, pairs: list[Pair]) -> tuple[Array, Array]:
    """Returns which images have labels, and for each of those whether the old and the new class are right."""
    paths = [pair.path for pair in pairs]
    old_classes, new_classes = np.array([(pair.old.class_index, pair.new.class_index) for pair in pairs]).T
    labels = labels_of(images, paths, ClassNames.of(new.manifest), new_classes)
    try:
        old_labels = labels_of(images, paths, ClassNames.of(old.manifest), old_classes)
    except OodgateError:  # the new bundle has classes that the old one lacks
        old_labels = np.full(len(paths), UNLABELLED)
    same_name = np.array([pair.old.label for pair in pairs]) == np.array(new.manifest.labels)[labels]
    old_right = np.where(old_labels == UNLABELLED, same_name, old_labels == old_classes)
    return labels != UNLABELLED, np.stack([old_right, labels == new_classes], 1)[labels != UNLABELLED]


def _on_known_images(old: Bundle, new: Bundle, pairs: list[Pair], right: Array) -> Iterator[Measure]:
    alarms = _paired("False alarms", _rejections(pairs), lower_is_better=True)
    promised = 100 * old.manifest.promise.false_alarm_rate
    yield dataclasses.replace(alarms, excuse="still within the old promise" if alarms.new <= promised else "")
    if len(right):
        yield _paired("Accuracy", right.tolist())
    if old.manifest.error_rate and new.manifest.error_rate:
        confident = _paired("Confident", [(bool(pair.old.confident), bool(pair.new.confident)) for pair in pairs])
        yield dataclasses.replace(confident, excuse="it follows from the error rate and the calibration images")


def _on_ood_images(name: str, pairs: list[Pair], known: list[Pair], min_caught: float | None) -> Iterator[Measure]:
    yield dataclasses.replace(_paired(f"{CAUGHT}{name}", _rejections(pairs)), floor=min_caught)

    (old_in, new_in), (old_out, new_out) = (
        np.array([(pair.old.ood_score, pair.new.ood_score) for pair in some]).T for some in (known, pairs)
    )
    gain, error = auroc_gain((new_in, [new_out]), (old_in, [old_out]))
    z = gain / max(error, 0.05)  # rounding alone can swap two scores
    yield Measure(f"AUROC: {name}", auroc(old_in, old_out), auroc(new_in, new_out), float(ndtr(z)), float(ndtr(-z)))


def _paired(name: str, outcomes: list[tuple[bool, bool]], *, lower_is_better: bool = False) -> Measure:
    """Compares by McNemar's exact test, from each image's old and new outcome."""
    old, new = np.array(outcomes).T
    rise, fall = chance_of_so_many_gains(old, new), chance_of_so_many_gains(new, old)
    p_worse, p_better = (rise, fall) if lower_is_better else (fall, rise)
    return Measure(name, float(100 * old.mean()), float(100 * new.mean()), p_worse, p_better)


def _rejections(pairs: list[Pair]) -> list[tuple[bool, bool]]:
    return [(pair.old.decision == "reject", pair.new.decision == "reject") for pair in pairs]
