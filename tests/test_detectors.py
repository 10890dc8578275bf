import dataclasses

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import log_softmax, logsumexp

from oodgate_detectors import DetectorError
from oodgate_detectors.features import Features, Head
from oodgate_detectors.quality import auroc
from oodgate_detectors.registry import METHODS
from synthetic import World, as_served

WORLD = World()
FIT, INLIERS, OUTLIERS = WORLD.inliers(2500), WORLD.inliers(200), WORLD.outliers(200)  # more than two chunks
DATA = WORLD.fit_set(FIT, dim=20, components=12)
Z, W, B = (tensor.double().numpy() for tensor in (FIT.pooled, WORLD.head.weight, WORLD.head.bias))
norm = np.linalg.norm


def entropy(z):
    log_p = log_softmax(z @ W.T + B, 1)
    return -(np.exp(log_p) * log_p).sum(1)


def energy(z):
    return logsumexp(z @ W.T + B, 1)


def gen(z):
    p = np.exp(log_softmax(z @ W.T + B, 1))
    return ((p * (1 - p)) ** 0.1).sum(1)


def angle(z, origin):
    basis = np.linalg.svd(Z - origin, full_matrices=False)[2][:20].T
    return np.arccos(norm((z - origin) @ basis, axis=1) / norm(z - origin, axis=1))


def epa(z, origin):
    return entropy(Z).max() / angle(Z, origin).min() * angle(z, origin) + entropy(z)


def fusion(z, base):
    components = np.linalg.svd(Z - Z.mean(0), full_matrices=False)[2][:12]
    r = norm((z - Z.mean(0)) @ (np.eye(48) - components.T @ components), axis=1) / norm(z, axis=1)
    return np.where((base < 0) | (r > 1), np.maximum(r - 1, 0) + np.maximum(-base, 0), -(1 - r) * base)


ORIGIN = -np.linalg.pinv(W) @ B
FORMULAS = {
    "epa": lambda z: epa(z, ORIGIN),
    "epa-angle": lambda z: angle(z, ORIGIN),
    "epa-centred": lambda z: epa(z, Z.mean(0)),
    "pca-energy": lambda z: fusion(z, energy(z)),
    "pca-msp": lambda z: fusion(z, np.exp(log_softmax(z @ W.T + B, 1).max(1))),
    "pca-react": lambda z: fusion(z, energy(np.minimum(z, np.percentile(Z, 90)))),
    "pca-bats": lambda z: fusion(z, energy(z.clip(Z.mean(0) - 1.05 * Z.std(0), Z.mean(0) + 1.05 * Z.std(0)))),
    "dml": lambda z: -(10 * (z @ W.T / norm(W, axis=1)).max(1) / norm(z, axis=1) + norm(z, axis=1)),
    "gen-residual": lambda z: gen(z) * np.sin(angle(z, ORIGIN)) * norm(z - ORIGIN, axis=1),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_served_detector_matches_its_formula_in_float64(name):
    # The last two blocks reach the corners of PCA fusion: r over 1, and a negative base.
    pooled = torch.cat([INLIERS.pooled, OUTLIERS.pooled, OUTLIERS.pooled / 20, -WORLD.means.sum(0, keepdim=True)])
    scores = as_served(DATA.fitted(METHODS[name])).score(Features(pooled, pooled[:, :0], WORLD.head))
    np.testing.assert_allclose(scores, FORMULAS[name](pooled.double().numpy()), rtol=2e-4, atol=2e-4)


@pytest.mark.parametrize("name", METHODS)
def test_every_detector_keeps_the_contract(name):
    detector = as_served(DATA.fitted(METHODS[name]))
    scores = detector.score(OUTLIERS)
    assert auroc(detector.score(INLIERS).numpy(), scores.numpy()) > 80
    torch.testing.assert_close(detector.score(OUTLIERS[7:8]), scores[7:8], rtol=1e-4, atol=1e-4)
    assert all(part.shape == scores.shape for part in detector.parts(OUTLIERS).values())
    assert detector.score(Features(torch.zeros(1, 48), torch.zeros(1, 16), WORLD.head)).isfinite().all()


@pytest.mark.parametrize("name", METHODS)
def test_scoring_reads_no_values_and_so_can_be_captured_in_a_graph(name):
    head = Head(WORLD.head.weight.to("meta"), WORLD.head.bias.to("meta"))
    shapes_only = Features(INLIERS.pooled.to("meta"), INLIERS.stage.to("meta"), head)
    assert as_served(DATA.fitted(METHODS[name]), "meta").score(shapes_only).shape == (200,)


@settings(max_examples=20)
@given(count=st.integers(20, 150), width=st.integers(8, 200), classes=st.integers(2, 300), odd=st.booleans())
def test_no_accepted_fit_set_gives_a_degenerate_detector(count, width, classes, odd):
    world = World(width, classes)
    features = world.inliers(count)
    features.pooled[0] *= 1000 if odd else 1
    data = world.fit_set(features)
    epa = data.fitted(METHODS["epa"])
    assert epa.beta * data.each(epa.angle.score).median() <= 4.001 * np.log(classes)
    fresh = world.inliers(10)
    assert all(as_served(data.fitted(method)).score(fresh).isfinite().all() for method in METHODS.values())


def test_a_subspace_that_would_hold_every_image_is_refused():
    with pytest.raises(DetectorError, match="Use at most 22"):
        WORLD.fit_set(WORLD.inliers(30), dim=30).fitted(METHODS["epa"])


def test_identical_images_are_refused():
    with pytest.raises(DetectorError, match="nearly the same features"):
        WORLD.fit_set(FIT[[0] * 50]).fitted(METHODS["epa"])


def test_outliers_turn_up_the_member_that_sees_them():
    world = World()
    fit, inliers, usual = world.inliers(1000), world.inliers(500), world.inliers(400)
    flatter = Features(usual.pooled, usual.stage * torch.tensor([1.25] * 8 + [1.0] * 8), world.head)
    plain, guided = (world.fit_set(fit, given).fitted(METHODS["auto"]) for given in (None, flatter[:200]))
    before, after = (auroc(*(as_served(d).score(x).numpy() for x in (inliers, flatter[200:]))) for d in (plain, guided))
    assert after > before + 5


def test_fit_images_of_one_class_give_scores_that_rounding_does_not_move():
    world = World()
    images = world.inliers(1200)[::6]
    data = dataclasses.replace(world.fit_set(images[:150]), labels=torch.zeros(150, dtype=torch.long))
    auto, fresh = as_served(data.fitted(METHODS["auto"])), images[150:]
    nudged = Features(fresh.pooled * (1 + 1e-7 * world.normal(50, 48)), fresh.stage, world.head)
    assert (auto.score(nudged) - auto.score(fresh)).abs().max() < 1e-3 * auto.score(fresh).std()
