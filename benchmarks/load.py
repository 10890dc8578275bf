"""Driving a server with wrk."""

import base64
import json
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import httpx

from benchmarks.servers import Server
from oodgate.processes import usable_cores

_MULTIPART = {"Content-Type": "multipart/form-data; boundary=b0a7d1e5c3f94e2d8a6b"}


@dataclass(frozen=True)
class Workload:
    path: str
    headers: dict[str, str]
    bodies: list[bytes]
    images_each: int = 1

    def post(self, server: Server, index: int) -> httpx.Response:
        return server.http.post(self.path, content=self.bodies[index], headers=self.headers)


@dataclass(frozen=True)
class Measurement:
    rate: float  # images a second, counting only successes
    p50_ms: float
    p99_ms: float
    failures: int
    requests: int


def raw(images: list[bytes], path: str = "/predict") -> Workload:
    return Workload(path, {"Content-Type": "application/octet-stream"}, images)


def base64_json(images: list[bytes]) -> Workload:
    bodies = [json.dumps({"image": base64.b64encode(image).decode()}).encode() for image in images]
    return Workload("/predict", {"Content-Type": "application/json"}, bodies)


def multipart(images: list[bytes], batch: int = 1) -> Workload:
    bodies = []
    for start in range(0, len(images) - batch + 1, batch):
        files = [("file", image) for image in images[start : start + batch]]
        bodies.append(httpx.Request("POST", "/", files=files, headers=_MULTIPART).read())
    return Workload("/predict" if batch == 1 else "/predict/batch", _MULTIPART, bodies, batch)


def drive(server: Server, workload: Workload, connections: int, seconds: int) -> Measurement:
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, str(index)) for index in range(len(workload.bodies))]
        for file, body in zip(files, workload.bodies, strict=True):
            file.write_bytes(body)
        threads = max(1, min(connections, usable_cores() // 4))
        command = ["wrk", f"-t{threads}", f"-c{connections}", f"-d{seconds}", "--timeout=120"]
        command += [f"-H{name}: {value}" for name, value in workload.headers.items()]
        command += ["-s", str(Path(__file__).with_suffix(".lua")), server.url + workload.path]
        output = subprocess.check_output([*command, "--", *files], text=True)
    microseconds, requests, refused, lost, p50, p99 = json.loads(output.splitlines()[-1])
    workload.post(server, 0)  # returns once the server has worked off what wrk left in its queue
    rate = 1e6 * (requests - refused) * workload.images_each / microseconds
    return Measurement(rate, p50 / 1000, p99 / 1000, refused + lost, requests)
