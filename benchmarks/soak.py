"""Good and bad images under every kind of fault, with each prediction compared with that image's solo one."""

import contextlib
import itertools
import json
import random
import socket
import subprocess
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import httpx
import numpy as np
from PIL import Image

from benchmarks.faults import Faults
from benchmarks.inputs import Inputs, argument_parser, encoded, gif_claiming
from benchmarks.servers import OODGATE, Oodgate, wait_for

FAILURES = "lost", "crossed", "500", "unexpected"
_HANG_TIMEOUT = 3


class Soak:
    def __init__(self, server: Oodgate, photos: list[bytes], faults: Faults) -> None:
        self.server, self.faults = server, faults
        dark = encoded(Image.fromarray(np.arange(4096, dtype=np.uint16).reshape(64, 64)), "PNG")
        bad = [b"", b"not an image", photos[0][: len(photos[0]) // 2], gif_claiming(30_000, 30_000), dark]
        self.images = [*photos, photos[0][:-2], *bad]
        self.solo: dict[str, list[dict[str, Any]]] = {}
        for _ in range(2):  # once for each bundle
            replies = [server.http.post("/predict", content=image).json() for image in self.images]
            self.solo[replies[0]["bundle"]] = replies
            faults.reload()
        # Rounding differs between batches, and far more in fp16.
        slack = 0.03 if server.http.get("/info").json()["runtime"]["precision"] == "fp16" else 0.001
        self.tolerance = {
            name: slack * np.std([reply["ood_score"] for reply in replies[: len(photos)]])
            for name, replies in self.solo.items()
        }
        self.running = True

    def run(self, seconds: float, callers: int) -> Counter[str]:
        """Goes through all the faults, again and again until the time is up."""
        counts, deadline = Counter[str](), time.monotonic() + seconds
        with ThreadPoolExecutor(callers) as pool:
            calls = [pool.submit(self.call, random.Random(seed)) for seed in range(callers)]
            try:
                while time.monotonic() < deadline:
                    for name, fault in self.faults.by_name().items():
                        time.sleep(min(seconds / 30, 5))
                        fault()
                        counts[name] += 1
                time.sleep(1)
            finally:
                self.running = False
        return sum((call.result() for call in calls), counts)

    def call(self, rng: random.Random) -> Counter[str]:
        counts = Counter[str]()
        while self.running:
            chosen = rng.choices(range(len(self.images)), k=rng.choices([1, 4, 40], [75, 23, 2])[0])
            if rng.random() < 0.1:
                self.hang_up(self.images[chosen[0]], rng)
                counts["disconnects"] += 1
            else:
                counts.update(self.post(chosen))
        return counts

    def post(self, chosen: list[int]) -> list[str]:
        path = "/predict" if len(chosen) == 1 else "/predict/batch"
        started = time.monotonic()
        try:
            response = self.server.http.post(path, files=[("file", self.images[index]) for index in chosen], timeout=60)
        except httpx.TransportError as error:
            # A frozen front's connections die with it. Its callers learn that at once, and a balancer sends again.
            if self.faults.froze_a_front_since(started) and not isinstance(error, httpx.TimeoutException):
                return ["sent again after a front froze", *self.post(chosen)]
            return ["lost"]
        if response.status_code == 500:
            return ["500"]
        if response.status_code in (408, 503, 504):
            time.sleep(0.2)
            return [response.json()["error"]["code"]]
        replies = response.json().get("results", [response.json()])
        return [self.judge(index, reply) for index, reply in zip(chosen, replies, strict=True)]

    def judge(self, index: int, reply: dict[str, Any]) -> str:
        if "error" in reply:
            return "bad images refused" if all(reply == solo[index] for solo in self.solo.values()) else "unexpected"
        solo = self.solo[reply["bundle"]][index]
        same = all(reply[key] == solo.get(key) for key in ("threshold", "detector"))
        near = same and abs(reply["ood_score"] - solo["ood_score"]) <= self.tolerance[reply["bundle"]]
        return "predictions right" if near else "crossed"

    def hang_up(self, image: bytes, rng: random.Random) -> None:
        head = b"POST /predict HTTP/1.1\r\nHost: oodgate\r\n"
        whole = b"Content-Length: %d\r\n\r\n%b" % (len(image), image)
        upgrade = b"Connection: Upgrade\r\nUpgrade: h2c\r\n" + whole
        trailers = b"Transfer-Encoding: chunked\r\n\r\n0\r\n" + b"X: y\r\n" * 20_000
        request = head + rng.choice([whole, upgrade, trailers])
        with (
            socket.create_connection(("127.0.0.1", self.server.port)) as connection,
            contextlib.suppress(ConnectionError),
        ):
            connection.sendall(request[: rng.choice([len(request), rng.randrange(len(request))])])
            time.sleep(rng.uniform(0, 0.05))


def soak(bundle: Path, photos: list[bytes], device: str, seconds: float, callers: int) -> Counter[str]:
    with tempfile.TemporaryDirectory() as folder:
        other, live = Path(folder, "other"), Path(folder, "live")
        switch = "calibrate", "--bundle", str(bundle), "--detector", "epa", "--out", str(other)
        subprocess.run([*OODGATE, *switch], check=True, capture_output=True)
        live.symlink_to(bundle.resolve())
        options = "--bundle", live, "--device", device, "--fronts", 2, "--hang-timeout", _HANG_TIMEOUT
        with Oodgate(*options) as server:
            faults = Faults(server, live, itertools.cycle([other, bundle]), _HANG_TIMEOUT)
            counts = Soak(server, photos, faults).run(seconds, callers)
            wait_for(lambda: server.metric("oodgate_queue_depth") == 0, 15)
    return counts


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--seconds", type=int, default=180)
    parser.add_argument("--callers", type=int, default=16)
    options = parser.parse_args()
    inputs = Inputs(options)
    counts = soak(inputs.bundle(), inputs.photos()[:40], options.device, options.seconds, options.callers)
    print(json.dumps(dict.fromkeys(FAILURES, 0) | counts, indent=1))
    raise SystemExit(any(counts[failure] for failure in FAILURES))


if __name__ == "__main__":
    main()
