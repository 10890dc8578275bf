"""Good and bad images, disconnects, engine kills and reloads, with each verdict compared with that image's solo one."""

import itertools
import json
import random
import signal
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

from benchmarks.inputs import Inputs, argument_parser
from benchmarks.servers import OODGATE, Oodgate, wait_for

FAULTS = "lost", "crossed", "500", "unexpected"


class Soak:
    def __init__(self, server: Oodgate, photos: list[bytes], bundles: list[Path], live: Path) -> None:
        """The server reads `live`, a link to the first of two bundles with different detectors."""
        self.server, self.bundles, self.live = server, itertools.cycle(bundles[::-1]), live
        self.images = [*photos, b"", b"not an image", photos[0][: len(photos[0]) // 2]]
        self.solo: dict[str, list[dict[str, Any]]] = {}
        for _ in bundles:
            replies = [server.http.post("/predict", content=image).json() for image in self.images]
            self.solo[replies[0]["bundle"]] = replies
            self.reload()
        # Rounding differs between batches, and far more in fp16.
        slack = 0.03 if server.http.get("/info").json()["runtime"]["precision"] == "fp16" else 0.001
        self.tolerance = {name: slack * np.std([r["ood_score"] for r in solo[:-3]]) for name, solo in self.solo.items()}
        self.running = True

    def run(self, seconds: float, callers: int) -> Counter[str]:
        counts, deadline = Counter[str](), time.monotonic() + seconds
        with ThreadPoolExecutor(callers) as pool:
            calls = [pool.submit(self.call, random.Random(seed)) for seed in range(callers)]
            try:
                while time.monotonic() < deadline:
                    for name, disturb in ("reloads", self.reload), ("engine kills", self.kill_engine):
                        time.sleep(min(seconds / 10, 10))
                        disturb()
                        counts[name] += 1
                time.sleep(1)
            finally:
                self.running = False
        return sum((call.result() for call in calls), counts)

    def reload(self) -> None:
        done = self.server.metric("oodgate_reloads_total", result="ok")
        self.live.unlink()
        self.live.symlink_to(next(self.bundles).resolve())
        self.server.process.send_signal(signal.SIGHUP)
        wait_for(lambda: self.server.metric("oodgate_reloads_total", result="ok") > done, 600)

    def kill_engine(self) -> None:
        max(self.server.processes("engine.process"), key=lambda process: process.create_time()).kill()
        wait_for(lambda: not self.server.is_ready())
        wait_for(self.server.is_ready, 600)

    def call(self, rng: random.Random) -> Counter[str]:
        counts = Counter[str]()
        while self.running:
            chosen = rng.choices(range(len(self.images)), k=rng.choice([1, 1, 1, 4]))
            if rng.random() < 0.1:
                self.hang_up(self.images[chosen[0]], rng)
                counts["disconnects"] += 1
                continue
            try:
                path = "/predict" if len(chosen) == 1 else "/predict/batch"
                response = self.server.http.post(path, files=[("file", self.images[i]) for i in chosen], timeout=20)
            except httpx.TransportError:
                counts["lost"] += 1
                continue
            if response.status_code == 500:
                counts["500"] += 1
            elif response.status_code in (503, 504):
                counts[response.json()["error"]["code"]] += 1
                time.sleep(0.2)
            else:
                replies = response.json().get("results", [response.json()])
                counts.update(self.judge(index, reply) for index, reply in zip(chosen, replies, strict=True))
        return counts

    def judge(self, index: int, reply: dict[str, Any]) -> str:
        if "error" in reply:
            return "bad images refused" if all(reply == solo[index] for solo in self.solo.values()) else "unexpected"
        solo = self.solo[reply["bundle"]][index]
        same = all(reply[key] == solo.get(key) for key in ("threshold", "detector"))
        near = same and abs(reply["ood_score"] - solo["ood_score"]) <= self.tolerance[reply["bundle"]]
        return "verdicts right" if near else "crossed"

    def hang_up(self, image: bytes, rng: random.Random) -> None:
        request = b"POST /predict HTTP/1.1\r\nHost: oodgate\r\nContent-Length: %d\r\n\r\n%b" % (len(image), image)
        with socket.create_connection(("127.0.0.1", self.server.port)) as connection:
            connection.sendall(request[: rng.choice([len(request), rng.randrange(len(request))])])
            time.sleep(rng.uniform(0, 0.05))


def soak(bundle: Path, photos: list[bytes], device: str, seconds: float, callers: int) -> Counter[str]:
    with tempfile.TemporaryDirectory() as folder:
        other, live = Path(folder, "other"), Path(folder, "live")
        switch = "calibrate", "--bundle", str(bundle), "--detector", "epa", "--out", str(other)
        subprocess.run([*OODGATE, *switch], check=True, capture_output=True)
        live.symlink_to(bundle.resolve())
        with Oodgate("--bundle", live, "--device", device, "--fronts", 2) as server:
            counts = Soak(server, photos, [bundle, other], live).run(seconds, callers)
            wait_for(lambda: server.metric("oodgate_queue_depth") == 0, 15)
    return counts


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--seconds", type=int, default=180)
    parser.add_argument("--callers", type=int, default=16)
    options = parser.parse_args()
    inputs = Inputs(options)
    counts = soak(inputs.bundle(), inputs.photos()[:40], options.device, options.seconds, options.callers)
    print(json.dumps(dict.fromkeys(FAULTS, 0) | counts, indent=1))
    raise SystemExit(any(counts[fault] for fault in FAULTS))


if __name__ == "__main__":
    main()
