"""The loop of review and teaching on the open-set tasks, with answers taken from the folders.

    python -m benchmarks.open_set.teaching flowers fashion digits [--draws 3] [--seeds 3]

Every rate of catching is at the threshold for the 5% promise, on unknown images that were not in the traffic.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from benchmarks.open_set.classifiers import Trial, trials_of
from benchmarks.open_set.tasks import Domain, Task, tasks_of
from oodgate.reviewing.interview import SCREEN
from oodgate_detectors.calibration import Calibration
from oodgate_detectors.catch import chances_of_being_unknown, share_caught
from oodgate_detectors.learning import UNKNOWN, Examples, Learnt, learn, most_useful
from oodgate_detectors.methods.auto import Auto
from oodgate_detectors.view import View

_MOST_KNOWN_TRAFFIC, _LEAST_HELD_OUT = 375, 130
_MOST_CALIBRATION, _LEAST_TEST = 200, 30
_RATE, _SHUFFLES = 0.05, 20


@dataclass(frozen=True)
class Week:
    """Rows of the domain. The held-out ones are known images, which calibrate and then count false alarms."""

    traffic: Tensor
    held_out: Tensor
    later_unknowns: Tensor
    says_no: Tensor  # for every image of the domain

    @classmethod
    def drawn(cls, task: Task, seed: int, unknown: float = 0.1, wrong: float = 0, *, new_kinds: bool = False) -> Week:
        random = torch.Generator().manual_seed(seed)

        def shuffled(rows: Tensor) -> Tensor:
            return rows[torch.randperm(len(rows), generator=random)]

        known, others = (shuffled(mask.nonzero()[:, 0]) for mask in (task.known, task.unknown))
        traffic, held_out = known.tensor_split([min(_MOST_KNOWN_TRAFFIC, len(known) - _LEAST_HELD_OUT)])
        count = min(round(len(traffic) * unknown / (1 - unknown)), 2 * len(others) // 3)
        shown, later = others.tensor_split([count])
        if new_kinds:
            kinds = shuffled(task.domain.classes[others].unique())
            is_new = torch.isin(task.domain.classes[others], kinds[: max(1, len(kinds) // 2)])
            shown, later = others[~is_new][:count], others[is_new]
        errs = torch.rand(len(task.unknown), generator=random) < wrong
        return cls(torch.cat([traffic, shown]), held_out, later, task.unknown ^ errs)

    def rates(self, scores: Tensor) -> tuple[float, float]:
        """Returns the catch and the false alarms in percent, over many draws of the calibration images."""
        rng, results = np.random.default_rng(0), []
        for _ in range(_SHUFFLES):
            calibration, test = np.split(rng.permutation(scores[self.held_out]), [self.calibration_size])
            threshold = Calibration(calibration).threshold(_RATE)
            results.append([threshold.rejects(some).mean() for some in (scores[self.later_unknowns].numpy(), test)])
        caught, false_alarms = 100 * np.mean(results, 0)
        return caught, false_alarms

    @property
    def calibration_size(self) -> int:
        return min(_MOST_CALIBRATION, len(self.held_out) - _LEAST_TEST)


class Pupil:
    def __init__(self, trial: Trial) -> None:
        data, x = trial.fit_set(), trial.features[: len(trial.task.unknown)]
        self.task, self.auto, self.predicted = trial.task, data.fitted(Auto), x.logits.argmax(1)
        self.auto_scores = self.auto.score(data.widened(x)).float()
        self.view = View.of(x[self.task.training])
        self.vectors = self.view.vectors(x)

    def after(self, week: Week, answers: int) -> tuple[Tensor, Tensor]:
        """Returns the rows that were asked about, and every image's score without its own answer."""
        asked = week.traffic[:0]
        while len(asked) < min(answers, len(week.traffic)):
            unanswered = week.traffic[~torch.isin(week.traffic, asked)]
            values, _ = self._learnt(week, asked).detector.values(self.vectors[unanswered])
            order = most_useful(values.score(self.auto, self.auto_scores[unanswered]), values, SCREEN)
            asked = torch.cat([asked, unanswered[order[:SCREEN]]])
        learnt = self._learnt(week, asked, final=True)
        scores = learnt.detector.score_vectors(self.vectors, self.auto_scores)
        scores[asked] = learnt.left_out.score(self.auto, self.auto_scores[asked])
        return asked, scores

    def estimate_error(self, week: Week, asked: Tensor, scores: Tensor) -> tuple[float, float]:
        """Returns by how much the printed catch is too high, and 100 if its interval holds the true one."""
        both, calibration = np.c_[scores, self.auto_scores].astype(float), week.held_out[: week.calibration_size]
        answered, says_no = torch.isin(week.traffic, asked).numpy(), week.says_no[week.traffic].numpy()
        chances = chances_of_being_unknown(
            both[week.traffic], both[calibration], answered & ~says_no, answered & says_no
        )
        rejected = Calibration(both[calibration, 0]).threshold(_RATE).rejects(both[:, 0])
        estimate, truth = share_caught(chances, rejected[week.traffic]), 100 * rejected[week.later_unknowns].mean()
        return estimate.value - truth, 100 * (round(estimate.low) <= truth <= round(estimate.high))

    def _learnt(self, week: Week, asked: Tensor, *, final: bool = False) -> Learnt:
        fit_images = Examples(self.vectors[self.task.training], self.task.labels[self.task.training])
        answers = Examples(self.vectors[asked], self.predicted[asked].masked_fill(week.says_no[asked], UNKNOWN))
        return learn(self.auto, self.view, fit_images, answers, [""] * len(asked), final=final)


def figures(pupil: Pupil, seed: int) -> Iterator[tuple[str, float]]:
    week = Week.drawn(pupil.task, seed)
    taught = {answers: pupil.after(week, answers) for answers in (40, 100)}
    yield "images of traffic", len(week.traffic)
    yield "caught before", week.rates(pupil.auto_scores)[0]
    yield "after 40 answers", week.rates(taught[40][1])[0]
    yield from zip(("after 100 answers", "false alarms then"), week.rates(taught[100][1]), strict=True)
    careless = Week.drawn(pupil.task, seed, wrong=0.1)
    yield "with a tenth of them wrong", careless.rates(pupil.after(careless, 100)[1])[0]
    other = Week.drawn(pupil.task, seed, new_kinds=True)
    yield "classes never shown: before", other.rates(pupil.auto_scores)[0]
    yield "classes never shown: after", other.rates(pupil.after(other, 100)[1])[0]
    clean = Week.drawn(pupil.task, seed, unknown=0)
    yield "traffic with no unknowns: before", clean.rates(pupil.auto_scores)[0]
    yield "traffic with no unknowns: after", clean.rates(pupil.after(clean, 100)[1])[0]
    error, covered = pupil.estimate_error(week, *taught[100])
    yield "the printed catch: too high by", error
    yield "the printed catch: off by", abs(error)
    yield "the printed catch: its interval holds", covered


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("domains", type=Path, nargs="+")
    parser.add_argument("--draws", type=int, default=3)
    parser.add_argument("--reference", help="a timm name, in place of the default reference")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()

    results: dict[str, dict[tuple[str, bool], list[float]]] = defaultdict(lambda: defaultdict(list))
    for task in tqdm([task for folder in options.domains for task in tasks_of(Domain.read(folder), options.draws)]):
        for trial in trials_of(task, options.reference):
            for with_reference, pupil in (False, Pupil(trial.without_reference())), (True, Pupil(trial)):
                for name, value in (figure for seed in range(options.seeds) for figure in figures(pupil, seed)):
                    for column in task.domain.folder.name, "all":
                        results[name][column, with_reference].append(value)
    columns = [*(folder.name for folder in options.domains), "all"]
    print(f"| own features / with a reference | {' | '.join(columns)} |", "| --- " * (len(columns) + 1) + "|", sep="\n")
    for name, own in results.items():
        cells = (f"{np.mean(own[column, False]):.1f} / {np.mean(own[column, True]):.1f}" for column in columns)
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
