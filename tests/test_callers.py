"""Real clients at their defaults, and the corners of HTTP/1.1."""

import contextlib
import http.server
import json
import re
import socket
import threading

import pytest
from benchmarks.inputs import encoded, made_up_photo

from helpers import ROOT, photo, program, run, same_score

PHOTO = photo(1001)
CALLERS = ROOT / "tests/callers"


def request(body=PHOTO, headers=b""):
    return b"POST /predict HTTP/1.1\r\nHost: x\r\n%bContent-Length: %d\r\n\r\n%b" % (headers, len(body), body)


def chunked(chunks, trailers=b""):
    body = b"".join(b"%x\r\n%b\r\n" % (len(chunk), chunk) for chunk in chunks)
    return b"POST /predict HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\n%b0\r\n%b\r\n" % (body, trailers)


def statuses(server, *pieces):
    """Sends the pieces on one connection, and then a request that closes it."""
    received = b""
    with socket.create_connection(("127.0.0.1", server.port), timeout=30) as connection:
        with contextlib.suppress(ConnectionError):
            for piece in *pieces, b"GET /healthz HTTP/1.1\r\nHost: x\r\nConnection: close\r\n\r\n":
                connection.sendall(piece)
        with contextlib.suppress(ConnectionError):
            while more := connection.recv(2**16):
                received += more
    return [int(status) for status in re.findall(rb"HTTP/1.1 (\d+)", received)]


@pytest.mark.parametrize(("name", "script", "replies"), [("java", "Call.java", 4), ("node", "call.mjs", 3)])
def test_java_and_node_in_every_form_of_body(server, tmp_path, name, script, replies):
    image = encoded(made_up_photo(1, 1600, 1200), quality=95)  # longer than one read from the socket
    (tmp_path / "a.jpg").write_bytes(image)
    expected = server.http.post("/predict", content=image).json()["ood_score"]
    lines = run(program(name), CALLERS / script, f"{server.url}/predict", tmp_path / "a.jpg").stdout.splitlines()
    assert [json.loads(line)["ood_score"] for line in lines] == same_score([expected] * replies)


@pytest.mark.parametrize("options", [[], ["-H", "Expect: 100-continue"], ["-H", "Transfer-Encoding: chunked"]])
def test_curl_offering_http2(server, tmp_path, options):
    (tmp_path / "a.jpg").write_bytes(PHOTO)
    command = program("curl"), "--noproxy", "*", "--http2", "--data-binary", "@a.jpg", *options
    assert json.loads(run(*command, f"{server.url}/predict", cwd=tmp_path).stdout)["decision"] == "accept"


def test_a_page_of_another_origin(server, page):
    class Blank(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(404)

    call = """async ([url, bytes]) => {
        const options = {method: "POST", body: new Uint8Array(bytes), headers: {"X-Request-ID": "7"}};
        const response = await fetch(url, options);
        return [response.headers.get("X-Request-ID"), (await response.json()).decision];
    }"""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Blank) as site:
        threading.Thread(target=site.serve_forever, args=[0.01], daemon=True).start()
        page.goto(f"http://127.0.0.1:{site.server_port}")
        assert page.evaluate(call, [f"{server.url}/predict", list(PHOTO)]) == ["7", "accept"]
        site.shutdown()


CORNERS = {
    "pipelined after a large body": ([request(PHOTO + bytes(200_000)) + request()[:30], request()[30:]], [200] * 3),
    "pipelined upgrades": ([request(headers=b"Connection: Upgrade\r\nUpgrade: h2c\r\n") * 2], [200] * 3),
    "leading zeros": ([request().replace(b"Length: ", b"Length: " + b"0" * 5000)], [200, 200]),
    "small chunks": ([chunked(re.findall(b"(?s).{1,8}", PHOTO + bytes(200_000)))], [200, 200]),
    "a trailer is no header": ([chunked([PHOTO], b"X-Timeout-Ms: soon\r\n")], [200, 200]),
    "long headers": ([request(headers=b"X: %b\r\n" % (b"x" * 70_000))], [400]),
    "CONNECT": ([b"CONNECT x:1 HTTP/1.1\r\nHost: x\r\n\r\n"], [400]),
}


@pytest.mark.parametrize("name", CORNERS)
def test_corners_of_http(server, name):
    pieces, expected = CORNERS[name]
    assert statuses(server, *pieces) == expected


@pytest.mark.parametrize(
    ("start", "endless"),
    [
        (chunked([PHOTO])[:-2], b"X: y\r\n" * 1000),
        (chunked([PHOTO])[:-2] + b"X: ", b"y" * 6000),
        (chunked([])[:-5], b"1;%b\r\nx\r\n" % (b"e" * 6000)),
        (b"", b"\r\n" * 3000),
    ],
    ids=["trailers", "one trailer", "chunk extensions", "blank lines"],
)
def test_bytes_that_are_not_body_are_limited_also_with_no_key(default_server, start, endless):
    with socket.create_connection(("127.0.0.1", default_server.port), timeout=30) as connection:
        connection.sendall(start)
        with pytest.raises(ConnectionError):
            connection.sendall(endless * 5000)
