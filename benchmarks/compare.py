"""oodgate, mosec and LitServe on the same model, score and photos.

The servers take turns in each run, so that a slow spell of the machine falls on them all.
"""

import contextlib
import json
import platform
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np

from benchmarks import load
from benchmarks.chart import draw
from benchmarks.inputs import Inputs, argument_parser
from benchmarks.servers import Oodgate, Server, free_port, wait_for
from benchmarks.setups import SETUP_VARIABLE, Setup, candidates
from oodgate.engine.runtimes.openvino_cpu import has_bf16
from oodgate.processes import usable_cores

PEERS: tuple[Literal["mosec", "LitServe"], ...] = "mosec", "LitServe"
_CHECKED_PHOTOS = 64


@dataclass(frozen=True)
class Row:
    name: str
    setup: str
    connections: int
    result: load.Measurement
    megabytes: float


class Comparison:
    def __init__(self, photos: list[bytes], seconds: int, connections: list[int]) -> None:
        self.photos, self.seconds, self.connections = photos, seconds, sorted(connections)
        self._runs: dict[tuple[str, int], list[Row]] = defaultdict(list)
        self.device = "auto"
        self._reference: list[dict[str, Any]] = []

    def oodgate(self, name: str, bundle: Path, device: str, *options: str) -> None:
        # The peers queue without limit, so oodgate is given as long: at its default deadline a CPU would shed.
        with Oodgate("--bundle", bundle, "--device", device, "--timeout", 120, *options) as server:
            runtime = server.http.get("/info").json()["runtime"]
            print(f"{name} was ready in {time.monotonic() - server.started:.1f} s: {runtime}", file=sys.stderr)
            workload, self.device = load.raw(self.photos), runtime["device"]
            self._reference = self._reference or self._answers(server, workload)
            self._check(name, server, workload, exact=runtime["precision"] != "int8")
            for connections in self.connections:
                self._measure(
                    name, " ".join(options) or f"defaults, in {runtime['precision']}", server, workload, connections
                )

    def best_setups(self, setups: list[Setup]) -> dict[int, Setup]:
        """For each connection count, the one that did best in a trial."""
        # 64 connections already saturate a CPU, so more need no trial of their own there.
        tried_at = {count: min(count, 64) if self.device == "cpu" else count for count in self.connections}
        trials = {setup: self._trial(setup, set(tried_at.values())) for setup in setups if len(setups) > 1}
        return {
            count: max(trials, key=lambda setup: trials[setup][trial], default=setups[0])
            for count, trial in tried_at.items()
        }

    def peer(self, name: str, chosen: dict[int, Setup]) -> None:
        for setup in dict.fromkeys(chosen.values()):
            with self._serving(setup) as (server, workload):
                for connections in (c for c in self.connections if chosen[c] == setup):
                    self._measure(name, str(setup), server, workload, connections)

    @property
    def rows(self) -> list[Row]:
        """The median run of each server at each connection count."""
        return [sorted(runs, key=lambda row: row.result.rate)[len(runs) // 2] for runs in self._runs.values()]

    def best_peer(self, connections: int) -> Row:
        rivals = (row for row in self.rows if row.name in PEERS and row.connections == connections)
        return max(rivals, key=lambda row: row.result.rate)

    def table(self) -> str:
        lines = [
            "| connections | server | a second | range | x best peer | p50 ms | p99 ms | failed | MB | set-up |",
            "| --- " * 10 + "|",
        ]
        for row in sorted(self.rows, key=lambda row: row.connections):
            result, ratio = row.result, row.result.rate / self.best_peer(row.connections).result.rate
            runs = [run.result for run in self._runs[row.name, row.connections]]
            rates, failures = [run.rate for run in runs], sum(run.failures for run in runs)
            lines.append(
                f"| {row.connections} | {row.name} | {result.rate:,.1f} | {min(rates):,.0f} to {max(rates):,.0f} "
                f"| {ratio:.2f} | {result.p50_ms:,.1f} | {result.p99_ms:,.1f} | {failures} | "
                f"{row.megabytes:,.0f} | {row.setup} |"
            )
        return "\n".join(lines)

    def _trial(self, setup: Setup, counts: set[int]) -> dict[int, float]:
        with self._serving(setup) as (server, workload):
            rates = {count: round(load.drive(server, workload, count, self.seconds // 2).rate, 1) for count in counts}
        print(f"{setup.server}, {setup}: {rates}", file=sys.stderr)
        return rates

    @contextlib.contextmanager
    def _serving(self, setup: Setup) -> Iterator[tuple[Server, load.Workload]]:
        port, mosec = free_port(), setup.server == "mosec"
        env = {SETUP_VARIABLE: msgspec.json.encode(setup).decode(), "PORT": str(port)}
        workload = load.raw(self.photos, "/inference") if mosec else load.base64_json(self.photos)
        with Server([sys.executable, "-m", "benchmarks.peers"], port, "/" if mosec else "/health", env) as server:
            wait_for(lambda: workload.post(server, 0).status_code < 500, 1200)
            self._check(setup.server, server, workload, exact=True)
            yield server, workload

    def _measure(self, name: str, setup: str, server: Server, workload: load.Workload, connections: int) -> None:
        # On a CPU, 512 requests are many seconds of work, and the queue must turn over before its latency shows.
        seconds = self.seconds * (3 if connections > 64 and self.device == "cpu" else 1)
        result = load.drive(server, workload, connections, seconds)
        self._runs[name, connections].append(Row(name, setup, connections, result, server.megabytes()))

    def _answers(self, server: Server, workload: load.Workload) -> list[dict[str, Any]]:
        with ThreadPoolExecutor(16) as pool:
            responses = pool.map(lambda index: workload.post(server, index), range(len(self.photos))[:_CHECKED_PHOTOS])
            return [response.raise_for_status().json() for response in responses]

    def _check(self, name: str, server: Server, workload: load.Workload, *, exact: bool) -> None:
        """Decoders round differently, so scores need only be close. int8 has a fit, and so a scale, of its own."""
        peer_on_gpu = name in PEERS and self.device != "cpu"
        both = self._reference, self._answers(server, workload)
        scores, classes = (
            [[answer[key] for answer in answers] for answers in both] for key in ("ood_score", "class_index")
        )
        agreement, shift = (
            np.equal(classes[0], classes[1]).mean(),
            np.abs(np.subtract(scores[0], scores[1])).mean() / np.std(scores[0]),
        )
        # The peers' nvJPEG repeats chroma, which moves their scores about twice as far.
        if agreement < 0.85 or (exact and shift > (0.3 if peer_on_gpu else 0.1)):
            raise SystemExit(
                f"{name} gives other answers: {agreement:.0%} of classes agree, scores are {shift:.2f} spreads off."
            )


def _with_our_runtime(setup: Setup) -> Setup:
    """Our runtime spreads a batch over all the cores by itself. Two workers keep it fed."""
    batch = max(setup.batch, 4 * usable_cores())
    return msgspec.structs.replace(setup, our_runtime=True, bf16=False, workers=2, threads=1, batch=batch)


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--seconds", type=int, default=5, help="for each measurement")
    parser.add_argument("--runs", type=int, default=3, help="of which the median is given")
    parser.add_argument("--connections", type=int, nargs="+", default=[1, 64, 512], help="to measure at")
    parser.add_argument("--defaults-only", action="store_true", help="leave out oodgate's fp32 and int8 rows")
    parser.add_argument("--quick", action="store_true", help="give each peer one set-up, with no trials of the rest")
    parser.add_argument("--json", type=Path, help="write the rows here")
    parser.add_argument("--chart", type=Path, help="write an SVG chart here")
    options = parser.parse_args()
    inputs = Inputs(options)
    bundle, comparison = inputs.bundle(), Comparison(inputs.photos(), options.seconds, options.connections)

    chosen: dict[str, dict[int, Setup]] = {}
    for _ in range(options.runs):
        comparison.oodgate("oodgate", bundle, options.device)
        if comparison.device == "cpu" and not options.defaults_only:
            if has_bf16():
                comparison.oodgate("oodgate fp32", bundle, "cpu", "--no-bf16")
            comparison.oodgate("oodgate int8", inputs.bundle("int8"), "cpu")
        for peer in PEERS:
            if peer not in chosen:
                setups = candidates(peer, str(bundle), comparison.device, usable_cores(), bf16=has_bf16())
                chosen[peer] = comparison.best_setups(setups[:1] if options.quick else setups)
            comparison.peer(peer, chosen[peer])
        ours = _with_our_runtime(chosen["mosec"][max(options.connections)])
        comparison.peer("mosec + our runtime", dict.fromkeys(options.connections, ours))

    title = f"{options.model} on {comparison.device}, {usable_cores()} {platform.machine()} cores"
    print(f"{title}\n\n{comparison.table()}")
    if options.json:
        options.json.write_text(json.dumps([asdict(row) for row in comparison.rows], indent=1))
    if options.chart:
        draw({(row.connections, row.name): row.result.rate for row in comparison.rows}, title, options.chart)


if __name__ == "__main__":
    main()
