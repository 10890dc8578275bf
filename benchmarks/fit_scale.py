"""Time and peak memory of grouping near-duplicates and fitting every detector, on made-up features."""

import argparse
import resource
import time

import torch

from oodgate.extraction.duplicates import SKETCH_WIDTH, Fingerprints
from oodgate.fitting.fit import fit_detectors
from oodgate.settings import DUPLICATE_SIMILARITY
from oodgate_detectors.features import Features, Head
from oodgate_detectors.fitset import UNLABELLED, FitSet
from oodgate_detectors.registry import METHODS
from oodgate_detectors.store import FeatureStore


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=200_000)
    parser.add_argument("--width", type=int, default=2048)
    options = parser.parse_args()
    torch.manual_seed(0)
    store = FeatureStore(Head(torch.randn(1000, options.width) / 30, torch.zeros(1000)))
    for _ in range(options.count // 1000):
        store.append(Features(torch.randn(1000, options.width).relu(), torch.rand(1000, options.width), store.head))

    started = time.monotonic()
    groups = Fingerprints.of(torch.randn(len(store), SKETCH_WIDTH), DUPLICATE_SIMILARITY).groups()
    data = FitSet(store, torch.arange(len(store)), torch.full([len(store)], UNLABELLED), groups)
    states = fit_detectors(data, list(METHODS), {})
    seconds, peak = time.monotonic() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(f"{len(states)} detectors on {len(store):,} features: {seconds:.0f} s, {peak:.2f} GB at the peak")


if __name__ == "__main__":
    main()
