"""Features with class structure, for testing detectors without a network."""

import torch

from oodgate_detectors.features import Features, Head
from oodgate_detectors.fitset import FitSet
from oodgate_detectors.options import Options
from oodgate_detectors.state import from_state, to_state
from oodgate_detectors.store import FeatureStore


class World:
    def __init__(self, width=48, classes=6, seed=0):
        self.random = torch.Generator().manual_seed(seed)
        self.means = self.normal(classes, width)
        self.mixing = self.normal(width, width) * 0.93 ** torch.arange(width)[:, None] / 4
        self.head = Head(self.means / 5, self.normal(classes) / 5)

    def normal(self, *shape):
        return torch.randn(*shape, generator=self.random)

    def inliers(self, count):
        labels = torch.arange(count) % len(self.means)
        pooled = (1 + self.means[labels] + self.normal(count, len(self.mixing)) @ self.mixing).relu()
        reference = self.means[labels, :8] + self.normal(count, 8) / 4
        stage = 1 + (self.means[labels, :1] + self.normal(count, 16)).abs() / 5
        return Features(pooled, stage, self.head, reference)

    def outliers(self, count):
        stage = torch.cat([2 + self.normal(count, 8).abs(), self.normal(count, 8).abs()], 1)
        return Features(self.normal(count, len(self.mixing)).relu() + 0.01, stage, self.head, self.normal(count, 8))

    def fit_set(self, features, outliers=None, **options):
        store, rows = FeatureStore(self.head), torch.arange(len(features))
        store.append(features)
        return FitSet(store, rows, rows % len(self.means), rows, Options(**options), self.outliers(50), outliers)


def as_served(detector, device="cpu"):
    tensors = {}
    return from_state(to_state(detector, tensors), lambda name: tensors[name].to(device))
