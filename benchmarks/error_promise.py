"""How often the promise on errors fails, and how many images it covers, beside published rules on the same splits.

    python -m benchmarks.error_promise tasks/clothing tasks/steel [--images 245] [--error-rate 0.05]

The folders and classifiers are those of `benchmarks.open_set`. A task's unseen images of known classes stand for all
traffic, so each rule's true error is known. Every split draws its calibration images from them with replacement.
"""

import argparse
import warnings
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from mapie.risk_control import BinaryClassificationController
from numpy.typing import NDArray
from scipy.special import bdtr
from tqdm import tqdm

from benchmarks.open_set.classifiers import Trial, trials_of
from benchmarks.open_set.tasks import Domain, tasks_of
from oodgate_detectors.calibration import CONFIDENCE, Calibration
from oodgate_detectors.error_bound import LabelledAnswers
from oodgate_detectors.methods.auto import Auto
from oodgate_detectors.methods.doubt import Doubt

Array = NDArray[Any]
Rule = Callable[[Array, Array, float], float]  # from doubts, wrong answers and a rate, to the cut


def ours(doubts: Array, wrong: Array, rate: float) -> float:
    bound = LabelledAnswers(doubts, wrong, np.arange(len(doubts))).bound(rate)
    return bound.cut if bound else -np.inf


def five_cuts(doubts: Array, wrong: Array, rate: float) -> float:
    """Learn then Test (Angelopoulos et al.), with Bonferroni's correction."""
    cuts = [np.inf, *np.quantile(doubts, [0.9, 0.8, 0.65, 0.5])]
    safe = (cut for cut in cuts if bdtr(wrong[doubts < cut].sum(), (doubts < cut).sum(), rate) <= (1 - CONFIDENCE) / 5)
    return float(next(safe, -np.inf))


def mapie(method: str, shares: Array) -> Rule:
    """Its control of precision, where a right answer is a positive. It tries these shares of the images as cuts."""

    def rule(doubts: Array, wrong: Array, rate: float) -> float:
        ordered = np.r_[np.sort(doubts), np.inf]

        def probabilities(given: Array) -> Array:
            share_below = ordered.searchsorted(given[:, 0], "right") / len(doubts)
            return np.stack([share_below, 1 - share_below], 1)

        controller = BinaryClassificationController(
            probabilities, "precision", 1 - rate, CONFIDENCE, list_predict_params=1 - shares, fwer_method=method
        )
        with warnings.catch_warnings(action="ignore"):  # it warns whenever no cut is safe
            controller.calibrate(doubts[:, None], (~wrong).astype(int))
        if controller.best_predict_param is None:
            return -np.inf
        return float(ordered[int((1 - controller.best_predict_param) * len(doubts))])

    return rule


RULES: dict[str, Rule] = {
    "oodgate": ours,
    "Five cuts, Bonferroni": five_cuts,
    "MAPIE, 100 cuts, Holm (its default)": mapie("bonferroni_holm", np.linspace(1, 0.01, 100)),
    "MAPIE, 5 cuts, Holm": mapie("bonferroni_holm", np.array([1, 0.9, 0.8, 0.65, 0.5])),
    "MAPIE, fixed sequence from 30%": mapie("fixed_sequence", np.linspace(1, 0.3, 15)),
}


def rankings(trial: Trial) -> dict[str, tuple[Array, Array]]:
    """The OOD scores and the doubts of the known images."""
    found = {}
    for name, own in ("doubt", trial.without_reference()), ("doubt with a reference", trial):
        data = own.fit_set()
        known = data.widened(own.features[trial.task.known.nonzero()[:, 0]])
        found[name] = data.fitted(Auto).score(known).numpy(), data.fitted(Doubt).score(known).numpy()
    return {"softmax": (found["doubt"][0], -known.log_p.amax(1).numpy())} | found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("domains", type=Path, nargs="+")
    parser.add_argument("--draws", type=int, default=3)
    parser.add_argument("--splits", type=int, default=50)
    parser.add_argument("--images", type=int, default=245)
    parser.add_argument("--error-rate", type=float, default=0.05)
    parser.add_argument("--reference", help="a timm name, in place of the default reference")
    options = parser.parse_args()

    rng, results = (
        np.random.default_rng(0),
        defaultdict[str, dict[str, list[tuple[float, bool]]]](lambda: defaultdict(list)),
    )
    tasks = [task for folder in options.domains for task in tasks_of(Domain.read(folder), options.draws)]
    for trial in (trial for task in tqdm(tasks) for trial in trials_of(task, options.reference)):
        known = trial.task.known
        wrong = (trial.features.logits[: len(known)].argmax(1) != trial.task.labels)[known].numpy()
        splits = rng.integers(len(wrong), size=(options.splits, options.images))
        for ranking, (scores, doubts) in rankings(trial).items():
            for drawn in splits:
                accepted = scores < Calibration(scores[drawn]).threshold(0.05).value
                rows = drawn[accepted[drawn]]
                for name, rule in RULES.items():
                    confident = accepted & (doubts < rule(doubts[rows], wrong[rows], options.error_rate))
                    failed = wrong[confident].sum() > options.error_rate * confident.sum()
                    results[name][ranking].append((confident.mean(), failed))

    print(f"| Covered % (failed %) | {' | '.join(results['oodgate'])} |\n| --- | --- | --- | --- |")
    for name, by_ranking in results.items():
        cells = ("{:.1f} ({:.1f})".format(*100 * np.mean(runs, 0)) for runs in by_ranking.values())
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
