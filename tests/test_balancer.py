"""The shipped nginx configuration, in front of stand-ins that can hold a request, shed it or move."""

import contextlib
import http.server
import re
import socket
import threading

import pytest
from benchmarks.servers import free_port, wait_for

from balancer import CONFIGURATION, balancer
from helpers import error_of

pytestmark = pytest.mark.slow


class Replica(http.server.BaseHTTPRequestHandler):
    """Notes each request as soon as its headers come, as a real one checks the key then."""

    def do_POST(self):
        self.server.begun.append(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        reply = f"{self.server.server_address[0]} {len(body)}".encode()
        with contextlib.suppress(ConnectionError):
            self.send_response(self.server.status)
            self.send_header("Content-Length", str(len(reply)))
            self.end_headers()
            self.wfile.write(reply)

    def do_GET(self):
        self.send_response(200)
        self.end_headers()


@contextlib.contextmanager
def replica(address, port, status=200):
    with http.server.ThreadingHTTPServer((address, port), Replica) as server:
        server.begun, server.status = [], status
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@pytest.fixture
def port():
    return free_port()


def test_a_shed_request_goes_to_the_other_replica(port):
    with replica("127.0.0.2", port, 503) as shedding, replica("127.0.0.3", port), balancer(port, port) as nginx:
        assert {nginx.http.post("/predict", content=bytes(3_000_000)).text for _ in range(6)} == {"127.0.0.3 3000000"}
        assert shedding.begun


def test_only_a_few_small_bodies_are_held_before_a_replica_sees_them(port):
    def begin(path, framing):
        caller = callers.enter_context(socket.create_connection(("127.0.0.1", nginx.port)))
        caller.sendall(f"POST {path} HTTP/1.1\r\nHost: gate\r\n{framing}\r\n\r\n1\r\nx\r\n".encode())

    with (
        replica("127.0.0.2", port) as first,
        replica("127.0.0.3", port) as second,
        balancer(port, port) as nginx,
        contextlib.ExitStack() as callers,
    ):
        begin("/large", "Content-Length: 4000000")
        begin("/endless", "Transfer-Encoding: chunked")
        for _ in range(70):
            begin("/small", "Content-Length: 3999999")
        wait_for(lambda: len(first.begun + second.begun) >= 8, 5)
        assert nginx.http.post("/predict", content=b"image").text.endswith(" 5")
        assert sorted(first.begun + second.begun) == ["/endless", "/large", "/predict"] + ["/small"] * 6
        assert error_of(nginx.http.request("GET", "/metrics", content=bytes(5_000_000))) == (404, "not_found")


def test_replicas_that_are_made_anew_are_found_and_until_then_errors_have_their_routes_shape(port):
    with contextlib.ExitStack() as old:
        old.enter_context(replica("127.0.0.2", port))
        with balancer(port, port) as nginx:
            old.close()
            for body in b"small", bytes(5_000_000):
                assert error_of(nginx.http.post("/predict", content=body)) == (503, "engine_unavailable")
                reply = nginx.http.post("/v2/models/oodgate/infer", content=body)
                assert (reply.json()["error"][:19], reply.headers["Retry-After"]) == ("engine_unavailable:", "1")
            nginx.addresses.update({"replica-1": "127.0.0.4", "replica-2": None})
            with replica("127.0.0.4", port):
                wait_for(lambda: nginx.http.post("/predict").text == "127.0.0.4 0", 10)


def test_each_shared_zone_has_eight_of_arms_largest_pages():
    sizes = re.findall(r"zone[ =]\w+[ :](\d+)([km])", CONFIGURATION)
    assert [int(size) * {"k": 1, "m": 1024}[unit] >= 8 * 64 for size, unit in sizes] == [True, True]
