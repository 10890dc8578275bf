"""The CPU time that serving takes for each image when the model does nothing, which is what limits a GPU."""

import statistics
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import psutil

from benchmarks import load
from benchmarks.inputs import Inputs, argument_parser
from benchmarks.no_model import PORT_VARIABLE
from benchmarks.servers import Server, free_port
from oodgate.imaging.header import read_header

_CONNECTIONS, _BATCH = 64, 16
_READY_PATHS = {"uvicorn": "/", "mosec": "/", "oodgate": "/readyz"}
_PARTS = {"oodgate.api.process": "front", "engine": "engine"}  # by a word of their command lines


def cpu_seconds(server: Server) -> dict[str, float]:
    seconds = defaultdict[str, float](float)
    for process in server.family():
        parts = [part for word, part in _PARTS.items() if word in process.cmdline()]
        for part in "all processes", *parts:
            seconds[part] += sum(process.cpu_times()[:2])
        if "engine" in parts:
            seconds["engine's Python threads"] = _python_seconds(process)
    return seconds


def _python_seconds(process: psutil.Process) -> float:
    """An upper bound on the time for which the interpreter's lock was held. ZeroMQ's own threads never take it."""
    names = Path(f"/proc/{process.pid}/task")
    threads = [thread for thread in process.threads() if "ZMQ" not in (names / f"{thread.id}/comm").read_text()]
    return float(sum(thread.user_time + thread.system_time for thread in threads))


def costs(name: str, workloads: dict[str, load.Workload], seconds: int) -> Iterator[tuple[str, float, float]]:
    """For each workload and part of the server: microseconds an image, and images a second."""
    port = free_port()
    env = {PORT_VARIABLE: str(port), "PYTHONPATH": str(Path(__file__).parent.parent)}
    with Server([sys.executable, "-m", "benchmarks.no_model", name], port, _READY_PATHS[name], env) as server:
        for title, workload in workloads.items():
            load.drive(server, workload, _CONNECTIONS, 1)
            before = cpu_seconds(server)
            result = load.drive(server, workload, _CONNECTIONS, seconds)
            if result.failures:
                raise SystemExit(f"{name} failed {result.failures} requests.")
            for part, after in cpu_seconds(server).items():
                microseconds = 1e6 * (after - before[part]) / (result.requests * workload.images_each)
                yield f"{name}{title}, {part}", microseconds, result.rate


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--seconds", type=int, default=5, help="for each measurement")
    parser.add_argument("--runs", type=int, default=3, help="of which the median is given")
    options = parser.parse_args()
    photos = [photo for photo in Inputs(options).photos() if read_header(photo).plain_jpeg]  # which a GPU decodes
    workloads = {
        "uvicorn": {"": load.raw(photos)},
        "mosec": {"": load.raw(photos, "/inference")},
        "oodgate": {"": load.raw(photos), f" in batches of {_BATCH}": load.multipart(photos, _BATCH)},
    }
    results = defaultdict(list)
    for _ in range(options.runs):
        for name, own in workloads.items():
            for title, *figures in costs(name, own, options.seconds):
                results[title].append(figures)

    print(f"JPEGs of {statistics.mean(map(len, photos)) / 1000:.0f} kB, {_CONNECTIONS} connections\n")
    print("| Server | CPU µs an image | Images a second |\n| --- | --- | --- |")
    for title, runs in results.items():
        microseconds, rate = map(statistics.median, zip(*runs, strict=True))
        print(f"| {title} | {microseconds:,.0f} | {rate:,.0f} |")


if __name__ == "__main__":
    main()
