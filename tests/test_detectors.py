import dataclasses
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from scipy.special import log_softmax, logsumexp
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge

from oodgate_detectors import DetectorError
from oodgate_detectors.features import Features, Head
from oodgate_detectors.fitset import FitSet
from oodgate_detectors.methods import kernel
from oodgate_detectors.moments import Moments, Spectrum
from oodgate_detectors.quality import auroc
from oodgate_detectors.registry import METHODS
from oodgate_detectors.store import FeatureStore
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
    assert (base > 0).all()
    assert (r < 1).all()
    return -(1 - r) * base


ORIGIN = -np.linalg.pinv(W) @ B
FORMULAS = {
    "epa": lambda z: epa(z, ORIGIN),
    "epa-angle": lambda z: angle(z, ORIGIN),
    "epa-centred": lambda z: epa(z, Z.mean(0)),
    "pca-energy": lambda z: fusion(z, energy(z)),
    "pca-msp": lambda z: fusion(z, np.exp(log_softmax(z @ W.T + B, 1).max(1))),
    "pca-react": lambda z: fusion(z, energy(np.minimum(z, np.percentile(Z, 90)))),
    "pca-bats": lambda z: fusion(z, energy(z.clip(Z.mean(0) - 1.05 * Z.std(0), Z.mean(0) + 1.05 * Z.std(0)))),
    "dml": lambda z: -(500 * (z @ W.T / norm(W, axis=1)).max(1) / norm(z, axis=1) + norm(z, axis=1)),
    "gen-residual": lambda z: gen(z) * np.sin(angle(z, ORIGIN)) * norm(z - ORIGIN, axis=1),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_served_detector_matches_its_formula_in_float64(name):
    pooled = torch.cat([INLIERS.pooled, OUTLIERS.pooled + 0.5])
    scores = as_served(DATA.fitted(METHODS[name])).score(Features(pooled, pooled[:, :0], WORLD.head))
    np.testing.assert_allclose(scores, FORMULAS[name](pooled.double().numpy()), rtol=2e-4, atol=2e-4)


def test_pca_fusion_never_turns_round_where_its_formula_would():
    """Whatever their signs, a larger residual or a stranger base is never less strange."""
    detector = DATA.fitted(METHODS["pca-energy"])
    residual, base = torch.meshgrid(torch.linspace(0, 3, 31), torch.linspace(-5, 5, 41), indexing="ij")
    with mock.patch.object(type(detector), "parts", return_value={"residual": residual, "base": base}):
        scores = detector.score(INLIERS)
    assert scores.diff(dim=0).min() >= 0
    assert scores.diff(dim=1).min() >= 0
    assert scores[-1, -1] > scores[-1, 0] > 0


def unit(rows):
    return rows / norm(rows, axis=-1, keepdims=True)


def precision(offsets):
    """The inverse of their covariance, shrunk towards a sphere by the documented default."""
    count, width = offsets.shape
    covariance, shrinkage = offsets.T @ offsets / count, width / (width + 2 * count)
    return np.linalg.inv((1 - shrinkage) * covariance + shrinkage * np.trace(covariance) / width * np.eye(width))


def squared_distances(rows, centres, offsets):
    return cdist(rows, np.atleast_2d(centres), "mahalanobis", VI=precision(offsets)) ** 2


def plain_formulas(fit, labels, images):
    """Each default detector's scores, written from its description, for few enough images that the defaults matter."""
    (z, stage), (new_z, new_stage) = ((x.pooled.double().numpy(), x.stage.double().numpy()) for x in (fit, images))
    u, counts, directions = unit(z), np.bincount(labels)[:, None], unit(W - W.mean(0))
    predicted = u.mean(0) + Ridge(3, fit_intercept=False).fit(directions[labels], u - u.mean(0)).predict(directions)
    means = (np.eye(len(W))[labels].T @ u + 2 * predicted) / (counts + 2)
    by_class = squared_distances(unit(new_z), means, u - means[labels]).min(1)
    scaled, typical = unit(stage / stage.std(0, ddof=1)), stage[:, 8:].mean(0)
    stage_distance = squared_distances(unit(new_stage / stage.std(0, ddof=1)), scaled.mean(0), scaled - scaled.mean(0))
    basis = np.linalg.svd(z - ORIGIN, full_matrices=False)[2][: min(24, len(z) // 2)].T
    stage_units, one_hot = unit(new_stage / stage.std(0, ddof=1)), np.eye(len(W))[labels]
    stage_means = one_hot.T @ scaled / counts
    reference, new_reference = (unit(x.reference.double().numpy()) for x in (fit, images))
    cosine, kernel = cosine_and_kernel(u, means, labels, unit(new_z))
    other_cosine, other_kernel = cosine_and_kernel(reference, one_hot.T @ reference / counts, labels, new_reference)
    angles, new_angles = (np.arccos(norm((v - ORIGIN) @ basis, axis=1) / norm(v - ORIGIN, axis=1)) for v in (z, new_z))
    return {
        "epa": entropy(z).max() / angles.min() * new_angles + entropy(new_z),
        "gen": gen(new_z),
        "rmds++": by_class - squared_distances(unit(new_z), u.mean(0), u - u.mean(0))[:, 0],
        "kernel": kernel,
        "stage-rmds": squared_distances(stage_units, stage_means, scaled - stage_means[labels]).min(1)
        - stage_distance[:, 0],
        "reference-kernel": other_kernel,
        "reference-cosine": other_cosine,
        "cosine": cosine,
        "mahalanobis++": by_class,
        "stage-flatness": np.log(norm(new_stage[:, :8] / typical, axis=1) / norm(new_stage[:, 8:] / typical, axis=1)),
        "stage-distance": np.log(stage_distance[:, 0]) / 2,
    }


def cosine_and_kernel(u, means, labels, new):
    root = np.linalg.cholesky(precision(u - means[labels]))
    fit, centres, new = (unit((rows - u.mean(0)) @ root) for rows in (u, means, new))
    regression = KernelRidge(0.05, kernel="rbf", gamma=1.5).fit(fit, np.eye(len(W))[labels])
    return -(new @ centres.T).max(1), -regression.predict(new).max(1)


def test_auto_and_its_members_match_their_formulas_at_the_default_settings():
    data, labels = dataclasses.replace(WORLD.fit_set(FIT[:60]), probes=None), np.arange(60) % 6
    smaller, held_out = data.trial
    assert (len(smaller), len(held_out)) == (48, 12)
    trial = np.stack(list(plain_formulas(FIT[smaller.rows], labels[smaller.rows], held_out).values()), 1)
    for images in INLIERS, OUTLIERS:
        expected = plain_formulas(FIT[:60], labels, images)
        standard = (np.stack(list(expected.values()), 1) - trial.mean(0)) / trial.std(0, ddof=1)
        expected["auto"] = np.average(standard.clip(min=-1.5), axis=1, weights=[1, 0.5, 1, 1, 1, 6, 1, 0, 0, 0, 0])
        for name, scores in expected.items():
            served = as_served(data.fitted(METHODS[name])).score(images)
            np.testing.assert_allclose(served, scores, rtol=1e-3, atol=1e-3, err_msg=name)


def test_the_kernel_keeps_a_bounded_number_of_landmarks_and_every_image_of_a_rare_class(monkeypatch):
    monkeypatch.setattr(kernel, "MOST_LANDMARKS", 120)
    common = torch.arange(len(FIT)) % 6 > 0
    rows = torch.cat([torch.where(common)[0], torch.arange(0, 30, 6)])
    data = dataclasses.replace(DATA, rows=rows, labels=rows % 6, groups=rows)
    assert data.balanced_sample(120)[1].bincount().tolist() == [5, 23, 23, 23, 23, 23]
    assert len(data.fitted(METHODS["kernel"]).landmarks) == 120


def test_with_many_classes_auto_finds_an_image_that_is_all_texture_stranger():
    world = World(classes=1000)
    auto, objects = as_served(world.fit_set(world.inliers(200)).fitted(METHODS["auto"])), world.inliers(50)
    means, deviations = objects.stage.chunk(2, 1)
    textures = dataclasses.replace(objects, stage=torch.cat([means, deviations / 10], 1))
    assert (auto.score(textures) > auto.score(objects)).all()


WEIGHT, BIAS = WORLD.head.weight, WORLD.head.bias
SAME_SOFTMAX = {  # a new head, and the factor by which the features grow
    "biases - 15": (Head(WEIGHT, BIAS - 15), 1),
    "biases - 300": (Head(WEIGHT, BIAS - 300), 1),
    "biases + 300": (Head(WEIGHT, BIAS + 300), 1),
    "rows centred": (Head(WEIGHT - WEIGHT.mean(0), BIAS), 1),
    "features x 100": (Head(WEIGHT / 100, BIAS), 100),
    "features / 100": (Head(WEIGHT * 100, BIAS), 0.01),
}


@pytest.mark.parametrize("change", SAME_SOFTMAX)
def test_no_detector_turns_round_under_a_change_that_leaves_the_softmax_alone(change):
    head, growth = SAME_SOFTMAX[change]
    fit, inliers, outliers = (
        Features(x.pooled * growth, x.stage, head, x.reference) for x in (FIT[:600], INLIERS, OUTLIERS)
    )
    torch.testing.assert_close(outliers.log_p, OUTLIERS.log_p, atol=1e-3, rtol=0)
    store = FeatureStore(head)
    store.append(fit)
    data = FitSet(store, torch.arange(600), torch.arange(600) % 6, torch.arange(600), probes=outliers[:50])
    detectors = {name: as_served(data.fitted(method)) for name, method in METHODS.items()}
    results = {name: auroc(d.score(inliers).numpy(), d.score(outliers).numpy()) for name, d in detectors.items()}
    assert {name: result for name, result in results.items() if result < 80} == {}


@pytest.mark.parametrize("name", METHODS)
def test_every_detector_keeps_the_contract(name):
    detector = as_served(DATA.fitted(METHODS[name]))
    scores = detector.score(OUTLIERS)
    assert auroc(detector.score(INLIERS).numpy(), scores.numpy()) > 80
    torch.testing.assert_close(detector.score(OUTLIERS[7:8]), scores[7:8], rtol=1e-4, atol=1e-4)
    assert all(part.shape == scores.shape for part in detector.parts(OUTLIERS).values())
    assert (
        detector.score(Features(torch.zeros(1, 48), torch.zeros(1, 16), WORLD.head, torch.zeros(1, 8))).isfinite().all()
    )


@pytest.mark.parametrize("name", METHODS)
def test_scoring_reads_no_values_and_so_can_be_captured_in_a_graph(name):
    head = Head(WORLD.head.weight.to("meta"), WORLD.head.bias.to("meta"))
    shapes_only = Features(INLIERS.pooled.to("meta"), INLIERS.stage.to("meta"), head, INLIERS.reference.to("meta"))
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


def test_a_few_outliers_teach_auto_to_catch_their_like():
    world = World()
    fit, inliers, usual = world.inliers(600), world.inliers(500), world.inliers(430)
    alike = Features(usual.pooled + 0.8 * world.mixing[:6].sum(0), usual.stage, world.head, usual.reference)
    fit, inliers, alike = (Features(x.pooled, x.stage, x.head) for x in (fit, inliers, alike))
    plain, guided = (world.fit_set(fit, given).fitted(METHODS["auto"]) for given in (None, alike[:30]))
    before, after = (auroc(*(as_served(d).score(x).numpy() for x in (inliers, alike[30:]))) for d in (plain, guided))
    assert after > before + 3


def test_fit_images_of_one_class_give_scores_that_rounding_does_not_move():
    world = World()
    images = world.inliers(1200)[::6]
    data = dataclasses.replace(world.fit_set(images[:150]), labels=torch.zeros(150, dtype=torch.long))
    auto, fresh = as_served(data.fitted(METHODS["auto"])), images[150:]
    nudged = Features(fresh.pooled * (1 + 1e-7 * world.normal(50, 48)), fresh.stage, world.head, fresh.reference)
    assert (auto.score(nudged) - auto.score(fresh)).abs().max() < 1e-3 * auto.score(fresh).std()


@pytest.mark.parametrize("rank", [1, 30, 120])
def test_a_matrix_of_low_rank_has_its_usual_spectrum(rank):
    rows = torch.randn(rank, 300, dtype=torch.float64, generator=torch.Generator().manual_seed(rank))
    matrix = (rows * torch.logspace(0, -4, rank)[:, None]).T @ rows
    quick, plain = Spectrum.of(matrix, rank), Spectrum.of(matrix, 300)
    assert quick.rank == plain.rank == rank
    torch.testing.assert_close(quick.values, plain.values, rtol=0, atol=1e-9)
    moments = Moments([(rows, torch.zeros(rank, dtype=torch.long))], 300, 1)
    one, other = (moments.whitener(spectrum, 0.3) for spectrum in (quick, plain))
    torch.testing.assert_close(one @ one.T, other @ other.T)
    kept = quick.vectors.shape[1]
    torch.testing.assert_close(quick.vectors * quick.values[:kept] @ quick.vectors.T, matrix, rtol=0, atol=1e-9)
    torch.testing.assert_close(quick.vectors.T @ quick.vectors, torch.eye(kept).double())
