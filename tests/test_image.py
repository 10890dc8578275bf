"""The Dockerfile: the stage that both images share is built by buildah, and the install steps are replayed."""

import json
import os
import re
import shlex
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import psutil
import pytest
from benchmarks.servers import OODGATE, Oodgate, free_port, wait_for

from helpers import ROOT, TINY_BUNDLE, photo, program, run, tiny_photo

pytestmark = pytest.mark.slow


def install(source, prefix):
    """The cuda variant. The cpu one differs in taking torch from PyTorch's own index."""
    dockerfile = (ROOT / "Dockerfile").read_text()
    for line in re.findall(r"^COPY (?!--from)(.*)", dockerfile, re.MULTILINE):
        *names, target = line.split()
        for name in names:
            (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, source / target)
    (step,) = re.findall(r"^RUN (.* cuda /opt/oodgate)$", dockerfile, re.MULTILINE)
    run(*shlex.split(step.replace("/opt/oodgate", str(prefix))), cwd=source, env=os.environ | {"PIP_COMPILE": "0"})
    shutil.rmtree(source)
    return prefix


@pytest.fixture(scope="module")
def installing(tmp_path_factory, default_model):
    """It goes on while the image is built, since each takes one core."""
    if not os.environ.get("CI"):
        pytest.skip("it installs several gigabytes; set CI=true to run it")
    source, prefix = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("prefix")
    with ThreadPoolExecutor() as pool:
        yield pool.submit(install, source, prefix)
    shutil.rmtree(prefix)


@pytest.fixture(scope="module")
def image(tmp_path_factory, installing):
    """On a base that is made here."""
    if os.geteuid():
        pytest.skip("debootstrap needs root")
    folder = tmp_path_factory.mktemp("image")
    root, storage = folder / "base/root", ["--root", folder / "images", "--runroot", folder / "run"]
    buildah = program("buildah"), *storage, "--storage-driver=vfs"
    confined = "--isolation=chroot", "--ulimit=nofile=1024:1024"  # it may not raise that limit in a container

    run(program("debootstrap"), "--variant=minbase", "--include=python3", "bookworm", root)
    for file in root.glob("usr/lib/python3*/**/*.pyc"):  # Python's own image has none either
        file.unlink()
    (folder / "base/Dockerfile").write_text("FROM scratch\nCOPY root /\nENV PATH=/usr/sbin:/usr/bin\n")
    run(*buildah, "build", "--tag=base", folder / "base")
    run(
        *buildah,
        "build",
        *confined,
        "--format=docker",
        "--build-arg=BASE=localhost/base",
        "--target=runtime",
        "--tag=runtime",
        ROOT,
    )
    container = run(*buildah, "from", *confined, "localhost/runtime").stdout.strip()

    def execute(*command, env="UNUSED=", ok=True):
        return run(*buildah, "run", confined[0], "--user=10001", f"--env={env}", container, "--", *command, ok=ok)

    config = json.loads(run(*buildah, "inspect", "localhost/runtime").stdout)["Docker"]["config"]
    return SimpleNamespace(config=config, execute=execute, root=run(*buildah, "mount", container).stdout.strip())


def test_the_standard_library_has_its_bytecode(image):
    loaded = image.execute("python3", "-v", "-c", "import asyncio, json").stderr
    assert "asyncio/__pycache__/base_events" in loaded
    assert "could not create" not in loaded


def test_its_first_process_reaps_orphans_and_passes_signals_on_and_the_health_check_follows(image):
    *init, command = image.config["Entrypoint"]
    _, *health_check = image.config["Healthcheck"]["Test"]
    assert command == "oodgate"
    image.execute(*health_check, env=f"OODGATE_PORT={free_port()}", ok=False)

    init[0] = f"{image.root}/usr/bin/{init[0]}"
    with Oodgate("--bundle", TINY_BUNDLE, command=[*init, *OODGATE], env={"TINI_SUBREAPER": "1"}) as server:
        image.execute(*health_check, env=f"OODGATE_PORT={server.port}")
        (engine,), decoders = server.processes("engine.process"), server.processes("imaging.worker")
        decoders[0].suspend()
        engine.kill()
        wait_for(lambda: decoders[0].ppid() == server.process.pid and not server.is_ready(), 10)
        image.execute(*health_check, env=f"OODGATE_PORT={server.port}", ok=False)
        decoders[0].resume()
        wait_for(lambda: not any(psutil.pid_exists(decoder.pid) for decoder in decoders), 10)
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait(30) == 0


def serves_offline(prefix, folder):
    for name in "app.py", "oodgate.py":
        (folder / name).write_text("raise SystemExit('a file of the user was imported')")
    env = {"HF_HUB_CACHE": str(prefix / "weights"), "HF_HUB_OFFLINE": "1", "HOME": str(folder)}
    with Oodgate(command=[prefix / "venv/bin/oodgate"], env=env, cwd=folder) as server:
        return (
            "decision" in server.http.post("/predict", content=photo(0)).json() and "<h1>" in server.http.get("/").text
        )


def runs_the_library_example(prefix, folder):
    shutil.copytree(TINY_BUNDLE, folder / "my-bundle")
    (folder / "photo.jpg").write_bytes(tiny_photo(1000))
    example = re.search(r"```python\n(.*?)```", (ROOT / "docs/library.md").read_text(), re.DOTALL)[1]
    return run(prefix / "venv/bin/python", "-P", "-c", example, cwd=folder).stdout == "accept\nphoto.jpg accept\n"


def test_the_installed_wheel_serves_offline_beside_a_users_app(installing, tmp_path):
    prefix = installing.result()
    assert serves_offline(prefix, tmp_path)
    assert runs_the_library_example(prefix, tmp_path)
    assert list(prefix.glob("venv/lib/*/site-packages/oodgate/py.typed"))
    assert list(prefix.glob("venv/lib/*/site-packages/oodgate/reports/pages/report.html"))
    (licences,) = prefix.glob("venv/lib/*/site-packages/oodgate-*.dist-info/licenses")
    assert sorted(file.name for file in licences.iterdir()) == ["LICENSE", "NOTICE"]


def test_installing_from_a_git_url(installing, tmp_path):
    prefix = installing.result()
    program("git")
    run(prefix / "venv/bin/pip", "install", "--no-deps", "--force-reinstall", f"git+{ROOT.as_uri()}")
    assert serves_offline(prefix, tmp_path)
    assert runs_the_library_example(prefix, tmp_path)
