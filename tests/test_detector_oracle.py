"""The baselines against pytorch-ood, an independent implementation."""

import pytest
import torch
from pytorch_ood import detector as oracle
from torch.nn.functional import normalize

from oodgate_detectors.features import Features
from oodgate_detectors.methods.odin import odin
from oodgate_detectors.registry import METHODS
from synthetic import World, as_served

WORLD = World()
FIT, HEAD = WORLD.inliers(1200), WORLD.head
LABELS = torch.arange(1200) % 6
Z = torch.cat([WORLD.inliers(50).pooled, WORLD.outliers(50).pooled])
Z = Z[HEAD(Z).softmax(1).amin(1) > 1e-7]  # their GEN floors p there
X = Features(Z, Z[:, :0], HEAD)
DATA = WORLD.fit_set(FIT, dim=20, neighbours=5, shrinkage=0, mean_prior=0)


def fitted(detector, view=lambda z: z):
    detector.fit_features(view(FIT.pooled), LABELS)
    return detector.predict_features(view(Z))


def react():
    return oracle.ReAct(None, HEAD, percentile=0.9).fit_feature_maps(FIT.pooled, LABELS).predict_feature_maps(Z)


def scale():
    return oracle.SCALE(None, lambda z: HEAD(z.flatten(1)), percentile=0.85).predict_feature_maps(Z[..., None, None])


ORACLES = {
    "msp": lambda: oracle.MaxSoftmax(None).predict_logits(X.logits),
    "maxlogit": lambda: oracle.MaxLogit(None).predict_logits(X.logits),
    "energy": lambda: oracle.EnergyBased(None).predict_logits(X.logits),
    "entropy": lambda: oracle.Entropy(None).predict_logits(X.logits),
    "gen": lambda: 6 * oracle.GEN(None).predict_logits(X.logits.double()),  # theirs is a mean
    "vim": lambda: fitted(oracle.ViM(None, 20, HEAD.weight, HEAD.bias)),
    "react": react,
    "scale": scale,
    "dice": lambda: fitted(oracle.DICE(None, HEAD.weight, HEAD.bias, 0.7)),
    "knn": lambda: fitted(oracle.KNN(None, k=5)),
    "mahalanobis": lambda: 2 * 1200 * fitted(oracle.Mahalanobis(None)),  # theirs halves, and sums the covariance
    "mahalanobis++": lambda: 2 * 1200 * fitted(oracle.Mahalanobis(None), normalize),
    "rmds++": lambda: 1200 * fitted(oracle.RMD(None), normalize),
}


@pytest.mark.parametrize("name", ORACLES)
def test_matches_pytorch_ood(name):
    expected = ORACLES[name]().flatten().float()
    actual = as_served(DATA.fitted(METHODS[name])).score(X)
    torch.testing.assert_close(actual, expected, rtol=2e-3, atol=2e-3 * expected.std())


def test_odin_matches_pytorch_ood():
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(48, 32), torch.nn.Tanh(), torch.nn.Linear(32, 6))
    network[3].weight.data *= 3000  # or the temperature would leave nothing to compare
    images = torch.randn(20, 3, 4, 4)
    torch.testing.assert_close(
        odin(network, images).float(), oracle.ODIN(network).predict(images), rtol=1e-5, atol=1e-6
    )
