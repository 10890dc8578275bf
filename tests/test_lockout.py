"""A few callers, or a neglected pipe, cannot lock out the rest."""

import contextlib
import os
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from benchmarks.servers import OODGATE, Oodgate, wait_for

from helpers import TINY_BUNDLE, photo

pytestmark = pytest.mark.slow

PHOTO = photo(1001)
HEAD = b"POST /predict HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n"
DESCRIPTORS, MAX_BYTES, TIMEOUT = 300, 10**7, 3


@pytest.fixture(scope="module")
def cramped(tmp_path_factory):
    """Few descriptors, little memory, a long TMPDIR, a log that nobody reads, and a reload signal as it starts."""
    temporary = tmp_path_factory.mktemp("t") / ("long" * 40)
    temporary.mkdir()
    command = "sh", "-c", f'ulimit -n {DESCRIPTORS} && exec "$@"', "sh", *OODGATE
    limits = "--timeout", TIMEOUT, "--max-bytes", MAX_BYTES, "--queue-bytes", 2 * MAX_BYTES
    server = Oodgate(
        "--bundle", TINY_BUNDLE, *limits, command=command, env={"TMPDIR": str(temporary)}, stderr=subprocess.PIPE
    )
    wait_for(lambda: any("pydantic_core" in region.path for region in server.process.memory_maps()))
    server.process.send_signal(signal.SIGHUP)
    wait_for(lambda: server.processes("engine.process"))[0].send_signal(signal.SIGHUP)
    with server:
        yield server


@pytest.fixture
def connect(cramped):
    with contextlib.ExitStack() as connections:
        yield lambda: connections.enter_context(socket.create_connection(("127.0.0.1", cramped.port), timeout=30))


def status_for_a_newcomer(server):
    return httpx.post(f"{server.url}/predict", content=PHOTO, trust_env=False).status_code


def test_a_slow_upload_gets_in_and_its_deadline_starts_when_it_has_arrived(cramped):
    def slowly():
        yield PHOTO
        for _ in range(4 * TIMEOUT + 2):
            time.sleep(0.25)
            yield bytes(5000)

    assert cramped.http.post("/predict", content=slowly(), headers={"X-Timeout-Ms": "1000"}).status_code == 200


def test_silence_and_a_trickle_are_cut_off(connect):
    silent, half_a_header, trickle = connect(), connect(), connect()
    half_a_header.sendall(b"POST /predict HTTP/1.1\r\nHos")
    trickle.sendall(HEAD % 1000)
    trickle.settimeout(0.2)
    for _ in range(10 * TIMEOUT):
        with contextlib.suppress(TimeoutError):
            trickle.sendall(b"x")
            assert trickle.recv(99).startswith(b"HTTP/1.1 408")
            break
    else:
        pytest.fail("The trickle was still being waited for.")
    assert silent.recv(1) == half_a_header.recv(1) == b""


def test_large_bodies_leave_room_for_small_ones(cramped, connect):
    first, second = connect(), connect()
    for upload in first, second:
        upload.sendall(HEAD % MAX_BYTES + bytes(MAX_BYTES - 1))
    assert status_for_a_newcomer(cramped) == 200
    assert cramped.metric("oodgate_queue_pressure") <= 7 / 8


def test_stalled_uploads_give_up_their_memory_to_others(cramped, connect):
    wait_for(lambda: cramped.metric("oodgate_queue_pressure") == 0)
    stalled = [connect() for _ in range(4)]
    for upload in stalled:
        upload.sendall(HEAD % MAX_BYTES + bytes(MAX_BYTES // 2 - 1))
    wait_for(lambda: cramped.metric("oodgate_queue_pressure") > 0.99)
    time.sleep(1.1)
    assert status_for_a_newcomer(cramped) == 200
    assert cramped.metric("oodgate_queue_pressure") == pytest.approx(3 / 4, abs=0.01)
    assert [upload.recv(12) for upload in stalled] == [b"HTTP/1.1 408"] * 4
    assert cramped.metric("oodgate_queue_pressure") == 0


def test_idle_connections_make_way_for_new_ones(cramped, connect):
    idle = []
    for _ in range(DESCRIPTORS + 100):
        idle.append(connect())
        idle[-1].sendall(b"GET /healthz HTTP/1.1\r\nHost: x\r\n\r\n")
        assert idle[-1].recv(12) == b"HTTP/1.1 200"
    assert status_for_a_newcomer(cramped) == 200


def test_a_log_that_nobody_reads_is_dropped_and_counted(cramped, connect):
    requests = b"GET /%b HTTP/1.1\r\nHost: x\r\n\r\n" % (b"x" * 150) * 200
    connection = connect()
    for _ in range(60):
        connection.sendall(requests)
        replies = b""
        while replies.count(b"not_found") < 200:
            replies += connection.recv(2**20)
    assert status_for_a_newcomer(cramped) == 200
    wait_for(lambda: cramped.metric("oodgate_log_lines_dropped_total") > 0)
    log = cramped.process.stderr.fileno()
    wait_for(lambda: b"log_lines_dropped" in os.read(log, 2**20))


def test_a_full_batch_with_every_class_is_answered_beside_another_caller(default_server):
    with ThreadPoolExecutor() as pool:
        default_server.http.post("/predict", content=PHOTO)
        files = [("file", PHOTO)] * 256
        batch = pool.submit(default_server.http.post, "/predict/batch?top=1000", files=files)
        singles = []
        while not batch.done():
            singles.append(default_server.http.post("/predict", content=PHOTO).status_code)
    assert [len(result["top"]) for result in batch.result().json()["results"]] == [1000] * 256
    assert (set(singles), len(singles) > 5) == ({200}, True)
