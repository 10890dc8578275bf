"""Each request gets exactly one outcome, whatever happens to the processes."""

import contextlib
import json
import os
import shutil
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import psutil
import pytest
from benchmarks.servers import Oodgate, wait_for
from benchmarks.soak import FAILURES, soak

from helpers import TINY_BUNDLE, error_of, oodgate, page_of_text, photo

pytestmark = pytest.mark.slow

PHOTO = photo(1001)
REQUEST = b"POST /predict HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n%b" % (len(PHOTO), PHOTO)


def predict(server, **options):
    return server.http.post("/predict", content=PHOTO, **options)


def connect(server):
    return socket.create_connection(("127.0.0.1", server.port), timeout=30)


@contextlib.contextmanager
def paused(server, module):
    processes = server.processes(module)
    for process in processes:
        process.suspend()
    try:
        yield
    finally:
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.resume()


def wait_for_depth(server, depth):
    wait_for(lambda: server.metric("oodgate_queue_depth") == depth, 20)


def all_gone(processes):
    def alive(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.status() != psutil.STATUS_ZOMBIE

    return wait_for(lambda: not any(map(alive, processes)), 20)


@pytest.fixture(scope="module")
def tight(bundle):
    limits = "--timeout", 5, "--hang-timeout", 3
    with Oodgate("--bundle", bundle, *limits) as server:
        yield server


def test_overload_is_shed_while_health_checks_answer(tight):
    with ThreadPoolExecutor(8) as pool:
        with paused(tight, "imaging.worker"):
            crowd = [pool.submit(predict, tight) for _ in range(8)]
            wait_for_depth(tight, 8)
            shed = predict(tight, headers={"X-Timeout-Ms": "20"})
            assert error_of(shed) == (503, "overloaded")
            assert int(shed.headers["Retry-After"]) >= 1
            assert tight.is_ready()
        assert [request.result().status_code for request in crowd] == [200] * 8


def test_work_for_expired_and_departed_callers_never_reaches_the_model(tight):
    before = tight.metric("oodgate_batch_size_sum")
    with paused(tight, "imaging.worker"):
        assert error_of(predict(tight, headers={"X-Timeout-Ms": "200"})) == (504, "deadline_exceeded")
        with connect(tight) as caller:
            caller.sendall(REQUEST)
            wait_for_depth(tight, 1)
        wait_for(
            lambda: tight.metric("oodgate_errors_total", code="caller_gone") and not tight.metric("oodgate_queue_depth")
        )
    assert predict(tight).status_code == 200
    assert tight.metric("oodgate_batch_size_sum") == before + 1


def test_killed_decoders_cost_no_request(tight):
    for worker in tight.processes("imaging.worker"):
        worker.kill()
    assert [predict(tight).status_code for _ in range(4)] == [200] * 4


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "hung"])
def test_a_lost_engine_fails_its_requests_and_is_replaced(tight, fault):
    restarts, helpers = tight.metric("oodgate_restarts_total", process="engine"), tight.processes("imaging.worker")
    with ThreadPoolExecutor() as pool, paused(tight, "imaging.worker"):
        waiting = pool.submit(predict, tight)
        wait_for_depth(tight, 1)
        tight.processes("engine.process")[0].send_signal(fault)
        assert error_of(waiting.result()) == (503, "engine_unavailable")
    assert (tight.is_ready(), tight.http.get("/healthz").status_code) == (False, 200)
    wait_for(tight.is_ready)
    assert predict(tight).status_code == 200
    assert tight.metric("oodgate_restarts_total", process="engine") == restarts + 1
    assert all_gone(helpers)


def test_a_killed_front_is_replaced_and_counters_keep_their_place(tight):
    predict(tight)
    before = tight.metric("oodgate_predictions_total")
    tight.processes("api.process")[0].kill()
    wait_for(lambda: tight.metric("oodgate_restarts_total", process="front") == 1)
    assert predict(tight).status_code == 200
    assert tight.metric("oodgate_predictions_total") == before + 1


def test_sigterm_drops_readiness_answers_everything_and_exits_cleanly(bundle):
    # Nothing but the temporary folder is writable in the shipped containers.
    with Oodgate("--bundle", bundle, "--grace", 2, env={"XDG_CACHE_HOME": "/proc/none"}) as server:
        family, folder = server.family(), server.workspace()
        with ThreadPoolExecutor() as pool, paused(server, "imaging.worker"):
            for process in family:  # as systemd does
                process.terminate()
            wait_for(lambda: not server.is_ready())
            late = pool.submit(predict, server)
            wait_for_depth(server, 1)
            with pytest.raises(httpx.TransportError):  # noqa: PT012
                while True:
                    server.http.get("/healthz")
            for worker in server.processes("imaging.worker"):
                worker.resume()
        assert late.result().status_code == 200
        assert server.process.wait(30) == 0
        assert all_gone(family)
        assert not folder.exists()


def test_a_bad_bundle_leaves_the_old_one_serving_and_a_killed_parent_leaves_no_orphans(bundle, tmp_path):
    live = shutil.copytree(bundle, tmp_path / "live")
    with Oodgate("--bundle", live) as server:
        before = predict(server).json()
        (live / "calibration.safetensors").write_bytes(b"junk")
        server.process.send_signal(signal.SIGHUP)
        wait_for(lambda: server.metric("oodgate_reloads_total", result="failed"))
        assert "calibration.safetensors is corrupt" in server.log()
        server.processes("engine.process")[0].kill()
        wait_for(lambda: server.metric("oodgate_restarts_total") and server.is_ready())
        assert predict(server).json() == before

        family = server.family()
        server.process.kill()
        assert all_gone(family)


def test_a_reload_drops_nothing(bundle, tmp_path):
    live = shutil.copytree(bundle, tmp_path / "live")
    with Oodgate("--bundle", live, "--timeout", 3) as server:
        old = predict(server).json()
        oodgate("calibrate", "--bundle", live, "--detector", "knn", "--out", live, "--force")

        def call_until_switched(_):
            replies = [old]
            while replies[-1].get("bundle") == old["bundle"] and len(replies) < 20_000:
                replies.append(predict(server).json())
            return replies

        with ThreadPoolExecutor(3) as pool:
            callers = pool.map(call_until_switched, range(3))
            server.process.send_signal(signal.SIGHUP)
            replies = [reply for caller in callers for reply in caller]
        new = predict(server).json()
        assert (old["detector"], new["detector"]) == ("auto", "knn")
        seen = {(r["bundle"], r["threshold"], abs(r["ood_score"] - old["ood_score"]) < 2e-3) for r in replies}
        assert seen == {(old["bundle"], old["threshold"], True), (new["bundle"], new["threshold"], False)}
        wait_for(lambda: len(server.processes("engine.process")) == 1)


def test_an_engine_that_cannot_restart_ends_the_service(bundle, tmp_path):
    with Oodgate("--bundle", bundle, env={"PYTHONPATH": str(tmp_path)}) as server:
        (tmp_path / "torch.py").write_text("raise SystemExit(3)")
        family = server.family()
        server.processes("engine.process")[0].kill()
        assert server.process.wait(60) == 1
        assert "could not be restarted" in server.log()
        assert all_gone(family)


def test_a_missing_gpu_is_an_error(bundle):
    result = oodgate("serve", "--bundle", bundle, "--port", 0, ok=False, env=os.environ | {"OODGATE_DEVICE": "cuda:99"})
    assert "The device cuda:99 cannot be used" in result.stderr


def test_a_short_soak_with_every_fault():
    counts = soak(TINY_BUNDLE, [photo(seed) for seed in range(1000, 1010)], "cpu", seconds=3, callers=2)
    assert [counts[failure] for failure in FAILURES] == [0] * 4
    assert min(counts["predictions right"], counts["bad images refused"], counts["disconnects"], counts["pauses"]) > 0


def test_capture_keeps_rejections_within_its_cap_and_never_fails_a_request(bundle, tmp_path):
    folder, cap = tmp_path / "captured", 200_000
    folder.mkdir()
    (folder / ".mine").write_text("kept")
    with Oodgate(
        "--bundle", bundle, "--fronts", 2, "--capture-dir", folder, "--capture-rate", 1, "--capture-bytes", cap
    ) as server:
        assert predict(server).json()["decision"] == "accept"
        httpx.post(f"{server.url}/predict", content=page_of_text(0))
        oldest = wait_for(lambda: list(folder.glob("*.png")))[0]
        annotations = [oldest.with_suffix(suffix) for suffix in (".xml", ".txt", ".mask.png")]
        for annotation in annotations:
            annotation.touch()
        for seed in range(1, 30):
            httpx.post(f"{server.url}/predict", content=page_of_text(seed))
        wait_for(lambda: server.metric("oodgate_captures_total") == 30)
        assert cap / 2 < sum(path.stat().st_size for path in folder.iterdir()) <= cap + 4
        assert (folder / ".mine").exists()
        left = {path.read_bytes() for path in folder.glob("rejected-*[0-9a-f].png")}
        assert left == {page_of_text(seed) for seed in range(30 - len(left), 30)}
        for annotation in annotations:
            annotation.unlink()  # raises if it was evicted with its image

        dropped = server.metric("oodgate_captures_total", result="dropped")
        (folder / ".partial").symlink_to("/dev/full")
        assert server.http.post("/predict", content=page_of_text(99)).status_code == 200
        wait_for(lambda: server.metric("oodgate_captures_total", result="dropped") == dropped + 1)
    rows = [json.loads(line) for line in oodgate("score", "--bundle", bundle, folder).stdout.splitlines()]
    assert 3 < len(rows) < 30
    for row in rows:
        assert json.loads(Path(row["path"]).with_suffix(".json").read_text())["decision"] == row["decision"] == "reject"
