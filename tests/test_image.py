"""The stage that both images share, built by buildah on a base that is made here."""

import json
import os
import signal
from types import SimpleNamespace

import psutil
import pytest
from benchmarks.servers import OODGATE, Oodgate, free_port, wait_for

from helpers import ROOT, TINY_BUNDLE, program, run

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    if not os.environ.get("CI") or os.geteuid():
        pytest.skip("it downloads a Debian system; set CI=true and run it as root")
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
