"""`oodgate.teach`."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import torch
from msgspec import structs
from safetensors.torch import load_file, save_file
from torch import Tensor

from oodgate.bundle.manifest import AUTO, CALIBRATION, DETECTORS, MEMORY, TAUGHT
from oodgate.bundle.memory import Memory, refuse_unteachable
from oodgate.bundle.reader import Bundle
from oodgate.bundle.table import Array, CalibrationTable, DetectorScores
from oodgate.bundle.writer import drafting, seal
from oodgate.errors import OodgateError
from oodgate.fitting.calibration_set import promise_for
from oodgate.fitting.trials import refuse_if_unfit
from oodgate.options import TeachOptions, taking
from oodgate.reports.description import SavedBundle
from oodgate.teaching.changes import Changes, changes_from, rejected_before
from oodgate.teaching.course import Course, auto_scores_of
from oodgate_detectors.methods.taught import Taught
from oodgate_detectors.state import to_state


@dataclass(frozen=True)
class TaughtBundle(SavedBundle):
    """A bundle that `teach` wrote. It prints what teaching changed."""

    changes: Changes = field(repr=False)


@taking(TeachOptions)
def teach(options: TeachOptions) -> TaughtBundle:
    """Makes a bundle that has learnt from answers about images of its traffic."""
    with drafting(Path(options.out), force=options.force) as draft:
        given = Bundle.open(options.bundle, verify=False)
        refuse_unteachable(given)  # before the copy, so that its advice names the user's folder
        old = given.copy_to(draft)
        course = Course(old, options)
        syllabus = course.syllabus()
        if not syllabus.paths:
            raise OodgateError(
                f"{options.answers} has nothing to teach: of its answers, {len(syllabus.missing)} name no readable "
                f"image, and {len(syllabus.repeats)} repeat a calibration image. A path starts from the file's own "
                "folder, from this one, or from --images."
            )
        learnt = course.learn(syllabus.lessons, final=True)
        left_out = learnt.left_out.score(course.auto, auto_scores_of(syllabus.lessons)).tolist()
        lessons = [one._replace(left_out_score=score) for one, score in zip(syllabus.lessons, left_out, strict=True)]
        memory = replace(course.memory, lessons=lessons)
        table = _scored_by(learnt.detector, course, memory)
        # The new table has only the rows that the memory has.
        memory = replace(memory, held_out=memory.held_out._replace(rows=torch.arange(len(table.groups))))
        before = rejected_before(course)
        new = _saved(old, learnt.detector, table, memory)
        refuse_if_unfit(new)
        changes = changes_from(course, replace(syllabus, lessons=lessons), learnt, before, new)
    saved = SavedBundle.of(Bundle.open(options.out, verify=False))
    description = changes.description() | {"Bundle": f"{saved.id}, in {saved.path}"}
    return TaughtBundle(**vars(replace(saved, description=description)), changes=changes)


def _scored_by(taught: Taught, course: Course, memory: Memory) -> CalibrationTable:
    """The calibration images took no part in teaching, so their scores keep the promises as before."""
    held_out = memory.held_out
    table = course.bundle.table.take(held_out.rows.numpy())
    auto = table.detectors[AUTO]

    def scores(vectors: Tensor, auto_scores: Array | None) -> Tensor:
        return taught.score_vectors(vectors, torch.tensor(auto_scores))

    own = course.known.remembering(memory).as_if_untaught(scores(held_out.vectors, auto.scores), held_out.sketches)
    table.detectors[TAUGHT] = DetectorScores(
        own.numpy(),
        auto.parts | {TAUGHT: taught.values(held_out.vectors)[0].unknown.numpy()},
        {kind: scores(memory.probes[kind], values).numpy() for kind, values in auto.probes.items()},
        scores(memory.pictures, auto.pictures).numpy(),
    )
    return table


def _saved(draft: Bundle, taught: Taught, table: CalibrationTable, memory: Memory) -> Bundle:
    old, tensors = draft.manifest, {name: tensor.clone() for name, tensor in load_file(draft.path / DETECTORS).items()}
    manifest = structs.replace(
        old,
        detector=TAUGHT,
        detectors=old.detectors | {TAUGHT: to_state(taught, tensors)},
        promise=promise_for(table, TAUGHT, old.promise.false_alarm_rate),
        samples=structs.replace(
            old.samples, calibration=len(table.calibration(TAUGHT).views[0]), taught=len(memory.lessons)
        ),
    )
    in_use = manifest.encode().decode()  # those of an earlier teaching are not
    save_file({name: tensor for name, tensor in tensors.items() if name in in_use}, draft.path / DETECTORS)
    table.save(draft.path / CALIBRATION)
    memory.save(draft.path / MEMORY)
    return seal(draft.path, manifest)
