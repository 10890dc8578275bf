"""From folders of labelled images to one table of how well unknown classes are caught.

    python -m benchmarks.open_set tasks/clothing tasks/steel [--draws 3]

Each folder is a domain, with a sub-folder for each class at any depth. If it has train/ and unknown/, that split is
one task. Every draw is another, with other classes known. The first run trains the classifiers, and later ones take
seconds.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from benchmarks.open_set.classifiers import Trial, trials_of
from benchmarks.open_set.encodings import CHANGED, PROBES
from benchmarks.open_set.peer import peer_scores
from benchmarks.open_set.tasks import Domain, tasks_of
from oodgate_detectors.quality import auroc, fpr95_estimate
from oodgate_detectors.registry import METHODS

_PEER = "pytorch-ood: "


class Result(NamedTuple):
    auroc: float
    fpr95: float
    moved: float  # by harmless changes: rms, in deviations of the known images' scores


def our_scores(trial: Trial, detectors: list[str], outliers: Tensor | None) -> Iterator[tuple[str, Tensor]]:
    own, with_reference = trial.without_reference().fit_set(outliers), trial.fit_set(outliers)
    features = own.widened(trial.features)
    for name in detectors:
        data = with_reference if name.startswith("reference-") else own
        yield name, data.fitted(METHODS[name]).score(features)
    yield "auto with a reference", with_reference.fitted(METHODS["auto"]).score(features)


def results_of(trial: Trial, detectors: list[str], outlier_count: int) -> dict[str, Result]:
    task, count = trial.task, len(trial.task.domain.files)
    (unknown,) = torch.where(task.unknown)
    given, unknown = unknown[torch.randperm(len(unknown), generator=torch.Generator().manual_seed(0))].tensor_split(
        [min(outlier_count, len(unknown) // 2)]
    )
    all_scores = dict(our_scores(trial, detectors, given if len(given) else None))
    all_scores |= {_PEER + name: scores for name, scores in peer_scores(trial)}
    results = {}
    for name, scores in all_scores.items():
        inliers, outliers = scores[:count][task.known].numpy(), scores[unknown].numpy()
        moves = (scores[count : PROBES.start] - scores[:count][CHANGED])[task.known[CHANGED]]
        moved = float(moves.square().mean().sqrt() / inliers.std())
        results[name] = Result(auroc(inliers, outliers), fpr95_estimate(inliers, outliers).value, moved)
    return results


def table(by_domain: dict[str, list[dict[str, Result]]]) -> Iterator[str]:
    """Markdown. Of the peer's methods it shows the one that does best on these very trials."""
    trials = [results for domain in by_domain.values() for results in domain]
    names = sorted(trials[0], key=lambda name: -np.mean([results[name].auroc for results in trials]))
    best_peer = next(name for name in names if name.startswith(_PEER))

    def cell(name: str, some: list[dict[str, Result]]) -> str:
        return "{:.1f} / {:.1f}".format(*np.mean([results[name] for results in some], 0))

    yield f"| AUROC / FPR95 | {' | '.join(by_domain)} | all {len(trials)} trials | worst | moved |"
    yield "| --- " * (len(by_domain) + 4) + "|"
    for name in (name for name in names if name == best_peer or not name.startswith(_PEER)):
        cells = [cell(name, some) for some in (*by_domain.values(), trials)]
        worst = min(results[name].auroc - max(results["epa"].auroc, results["msp"].auroc) for results in trials)
        moved = np.median([results[name].moved for results in trials])
        yield f"| {name} | {' | '.join(cells)} | {worst:+.1f} | {moved:.2f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("domains", type=Path, nargs="+")
    parser.add_argument("--draws", type=int, default=3)
    parser.add_argument("--reference", help="a timm name, in place of the default reference")
    parser.add_argument("--outliers", type=int, default=0, help="give each fit so many of the unknown images")
    parser.add_argument("--detector", action="append", default=["auto", "epa", "msp"], choices=METHODS)
    options = parser.parse_args()

    by_domain = defaultdict(list)
    for task in tqdm([task for folder in options.domains for task in tasks_of(Domain.read(folder), options.draws)]):
        for trial in trials_of(task, options.reference):
            by_domain[task.domain.folder.name].append(results_of(trial, options.detector, options.outliers))
    print(*table(by_domain), sep="\n")


if __name__ == "__main__":
    main()
