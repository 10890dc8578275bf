import os
import tempfile
from pathlib import Path

# prometheus_client reads this when it is imported.
METRICS_FOLDER = tempfile.TemporaryDirectory()
os.environ["PROMETHEUS_MULTIPROC_DIR"] = METRICS_FOLDER.name

import pytest
from benchmarks.servers import Oodgate
from hypothesis import settings

from helpers import ROOT, SMALL_MODEL, downloaded, folder_of, oodgate, photo, program
from in_process import InProcess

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
    options = "--input-size", 128, "--holdout", 0.6, "--device", "cpu"
    oodgate("fit", "--model", small_model, "--images", fit_folder, *options, "--out", out)
    return out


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
