import os
import tempfile
from pathlib import Path
from types import SimpleNamespace

# prometheus_client reads this when it is imported.
METRICS_FOLDER = tempfile.TemporaryDirectory()
os.environ["PROMETHEUS_MULTIPROC_DIR"] = METRICS_FOLDER.name

import pytest
from benchmarks.servers import Oodgate
from hypothesis import settings

from helpers import ROOT, SMALL_MODEL, TINY_BUNDLE, downloaded, folder_of, oodgate, photo, program
from in_process import InProcess
from oodgate import fit, teach
from teaching import by_tint, review, traffic

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# Most tolerances here are fp32's. The tests of CUDA and of bf16 ask for those by name.
os.environ.update(OODGATE_DEVICE="cpu", OODGATE_BF16="false")


SLOW_FIXTURES = {"data", "small_model", "default_model", "page"}  # servers and bundles are built on these


def pytest_itemcollected(item):
    if SLOW_FIXTURES & set(item.fixturenames):
        item.add_marker(pytest.mark.slow)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and os.environ.get("CI") and not item.get_closest_marker("gpu"):
        report.outcome, report.longrepr = "failed", f"Only GPU tests may skip in CI. {report.longrepr[2]}"
    return report


@pytest.fixture(scope="session")
def data():
    folder = Path(os.environ.get("OODGATE_TEST_DATA", ROOT.parent / "shared/data"))
    return folder if folder.is_dir() else pytest.skip("OODGATE_TEST_DATA does not name a folder of real images")


@pytest.fixture(scope="session")
def small_model():
    return downloaded(SMALL_MODEL)


@pytest.fixture(scope="session")
def default_model():
    return downloaded("convnext_tiny.fb_in22k_ft_in1k")


@pytest.fixture(scope="session")
def fit_folder(tmp_path_factory):
    return folder_of(tmp_path_factory.mktemp("fit"), map(photo, range(360)))


@pytest.fixture(scope="session")
def bundle(tmp_path_factory, small_model, fit_folder):
    """Real weights on a small input, fitted on made-up photos, so that it is quick and needs no data."""
    out = tmp_path_factory.mktemp("bundle") / "bundle"
    options = "--input-size", 128, "--holdout", 0.6, "--device", "cpu", "--all"
    oodgate("fit", "--model", small_model, "--images", fit_folder, *options, "--out", out)
    return out


@pytest.fixture(scope="session")
def teachable(tmp_path_factory):
    """The tiny model, fitted by today's code, with both promises."""
    folder = tmp_path_factory.mktemp("teachable")
    images = {"images": by_tint(folder / "fit", range(150)), "calibration": by_tint(folder / "held", range(300, 500))}
    return fit(TINY_BUNDLE / "model", **images, input_size=64, error_rate=0.3, only=["auto"], out=folder / "live").path


@pytest.fixture(scope="session")
def week(tmp_path_factory, teachable):
    """Traffic, 80 answers about it, and the bundle that they taught."""
    folder = tmp_path_factory.mktemp("week")
    images, answers = traffic(folder / "sample", 1000, 360, 40), folder / "answers.csv"
    review(teachable, images, answers, screens=4)
    taught = teach(teachable, images=images, answers=answers, out=folder / "taught")
    return SimpleNamespace(images=images, answers=answers, taught=taught)


@pytest.fixture(scope="session")
def in_process(tmp_path_factory):
    return InProcess(tmp_path_factory.mktemp("sockets"))


@pytest.fixture(scope="session")
def app(in_process):
    with in_process.front(max_images=16, class_metrics=True) as client:
        yield client


@pytest.fixture(scope="session")
def server(bundle):
    with Oodgate("--bundle", bundle, "--fronts", 2, "--max-images", 16, "--cors-origins", "*") as running:
        yield running


@pytest.fixture(scope="session")
def default_server(default_model):
    with Oodgate("--bf16", "--api-keys", "first-key, second-key") as running:
        running.http.headers["Authorization"] = "Bearer second-key"
        yield running


@pytest.fixture
def page():
    from playwright.sync_api import sync_playwright  # so that the GPU tests run on a machine without it

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"))
        tab, errors = browser.new_page(), []
        tab.on("pageerror", lambda error: errors.append(error))
        tab.on("console", lambda message: "Content Security Policy" in message.text and errors.append(message.text))
        yield tab
        browser.close()
        assert errors == []
