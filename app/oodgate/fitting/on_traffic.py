"""A threshold from traffic that holds unknown images, of which a person has looked at the few that matter."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from oodgate.bundle.memory import HeldOut, Memory
from oodgate.bundle.reader import Bundle
from oodgate.bundle.table import Array, Traffic
from oodgate.datasets.answers_file import Answer, AnswersFile
from oodgate.datasets.traffic import sample_to_calibrate, traffic_in
from oodgate.errors import OodgateError
from oodgate.fitting.rescoring import Rescored, rescored
from oodgate.options import CalibrateOptions
from oodgate.predictions.judge import Judge
from oodgate.progress import say
from oodgate_detectors.vetting import Vetting

_MOST_UNANSWERED = 10  # files that arrive after a review can add a few questions


def vetting_of(paths: list[Path], scores: Array, groups: Array, answers: dict[Path, Answer], rate: float) -> Vetting:
    belongs, does_not = (
        np.array([path in answers and answers[path].belongs == said for path in paths]) for said in (True, False)
    )
    return Vetting(scores, groups, belongs, does_not, rate)


def on_traffic(old: Bundle, options: CalibrateOptions, detector: str, rate: float, *, needs_labels: bool) -> Rescored:
    assert options.images
    assert options.answers
    images, answers_path = Path(options.images), Path(options.answers)
    answers = AnswersFile(answers_path, images).read()
    new, paths = rescored(old, sample_to_calibrate(traffic_in(images, answers_path), rate), options, rate)
    vetting = vetting_of(paths, new.table.detectors[detector].scores, new.table.groups, answers, rate)
    if (unanswered := len(vetting.questions())) > _MOST_UNANSWERED and not options.trust_images:
        raise OodgateError(
            f"{unanswered} or more of the images that set the threshold have no answer, so no bundle was written. "
            f"Answer them with `oodgate review --for calibration --bundle {options.bundle} --images {images} "
            f"--answers {answers_path}`. If they all belong, add --trust-images."
        )
    say(f"Of {len(paths)} images, {vetting.does_not.sum()} were said not to belong and are left out.")

    traffic = Traffic(np.ones(len(paths), bool), np.array([vetting.known_share]))
    new = _with_rows(replace(new, table=replace(new.table, traffic=traffic)), ~vetting.does_not)
    if not old.can_bound_errors:
        return new
    if not new.table.calibration(old.manifest.detector).exceeds(Judge(old).threshold):
        labelled = _with_rows(Rescored(old.manifest, old.table, Memory.of(old)), old.table.for_errors)
        return _joined(labelled, new)
    if needs_labels:
        raise OodgateError(
            "The old bundle rejects more of the images that belong than chance explains. So they have changed, and the "
            "promise on errors, which rests on the old labelled images, would not hold. Calibrate on newly labelled "
            "images, or give up that promise with --error-rate none."
        )
    return new


def _with_rows(whole: Rescored, kept: Array) -> Rescored:
    table, memory = whole.table.take(kept), whole.memory
    if memory:
        rows, mask = memory.held_out.rows, torch.tensor(kept)
        renumbered = memory.held_out._replace(rows=(mask.cumsum(0) - 1)[rows])
        memory = replace(memory, held_out=HeldOut(*(column[mask[rows]] for column in renumbered)))
    return Rescored(whole.manifest, table, memory)


def _joined(labelled: Rescored, traffic: Rescored) -> Rescored:
    memory = traffic.memory
    if memory and labelled.memory:
        moved = memory.held_out._replace(rows=memory.held_out.rows + len(labelled.table.groups))
        memory = replace(memory, held_out=HeldOut(*map(torch.cat, zip(labelled.memory.held_out, moved, strict=True))))
    return Rescored(traffic.manifest, traffic.table.after(labelled.table), memory)
