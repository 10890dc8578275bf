"""The Dockerfile's install steps, replayed in a clean environment, and installing from a git URL."""

import os
import re
import shlex
import shutil

import pytest
from benchmarks.servers import Oodgate

from helpers import ROOT, photo, program, run


@pytest.fixture(scope="module")
def image(tmp_path_factory, default_model):
    """The cuda variant. The cpu one differs in taking torch from PyTorch's own index."""
    if not os.environ.get("CI"):
        pytest.skip("it installs several gigabytes; set CI=true to run it")
    source, prefix = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("prefix")
    dockerfile = (ROOT / "Dockerfile").read_text()
    for line in re.findall(r"^COPY (?!--from)(.*)", dockerfile, re.MULTILINE):
        *names, target = line.split()
        for name in names:
            (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, source / target)
    (step,) = re.findall(r"^RUN (.* cuda /opt/oodgate)$", dockerfile, re.MULTILINE)
    run(*shlex.split(step.replace("/opt/oodgate", str(prefix))), cwd=source, env=os.environ | {"PIP_COMPILE": "0"})
    shutil.rmtree(source)
    yield prefix
    shutil.rmtree(prefix)


def serves_offline(prefix, folder):
    for name in "app.py", "oodgate.py":
        (folder / name).write_text("raise SystemExit('a file of the user was imported')")
    env = {"HF_HUB_CACHE": str(prefix / "weights"), "HF_HUB_OFFLINE": "1", "HOME": str(folder)}
    with Oodgate(command=[prefix / "venv/bin/oodgate"], env=env, cwd=folder) as server:
        return (
            "decision" in server.http.post("/predict", content=photo(0)).json() and "<h1>" in server.http.get("/").text
        )


def test_the_installed_wheel_serves_offline_beside_a_users_app(image, tmp_path):
    assert serves_offline(image, tmp_path)
    assert list(image.glob("venv/lib/*/site-packages/oodgate/offline/pages/report.html"))


def test_installing_from_a_git_url(image, tmp_path):
    program("git")
    run(image / "venv/bin/pip", "install", "--no-deps", "--force-reinstall", f"git+{ROOT.as_uri()}")
    assert serves_offline(image, tmp_path)
