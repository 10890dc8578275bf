"""Goodput, refusals, health checks and memory at ten times capacity, and memory over many requests."""

import asyncio
import itertools
import time
from collections import defaultdict

import numpy as np

from benchmarks import load
from benchmarks.inputs import Inputs, argument_parser
from benchmarks.servers import Oodgate


async def flood(server: Oodgate, photos: list[bytes], rate: float, seconds: float) -> list[tuple[float, float, int]]:
    """Sends at a fixed rate whatever comes back. Returns each request's start, end and status.

    On bare streams, because httpx would use the cores that are being measured.
    """
    head = b"POST /predict HTTP/1.1\r\nHost: oodgate\r\nContent-Length: %d\r\n\r\n"
    requests = itertools.cycle([head % len(photo) + photo for photo in photos])
    idle: list[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = []
    results, start = [], time.monotonic()

    async def send() -> None:
        sent = time.monotonic() - start
        reader, writer = idle.pop() if idle else await asyncio.open_connection("127.0.0.1", server.port)
        writer.write(next(requests))
        headers = (await reader.readuntil(b"\r\n\r\n")).lower()
        await reader.readexactly(int(headers.partition(b"content-length:")[2].split()[0]))
        results.append((sent, time.monotonic() - start, int(headers.split()[1])))
        idle.append((reader, writer))

    async with asyncio.TaskGroup() as tasks:
        started = 0
        while time.monotonic() < start + seconds:
            due = int(rate * (time.monotonic() - start))
            for _ in range(due - started):
                tasks.create_task(send())
            started = due
            await asyncio.sleep(0.02)
    for _, writer in idle:
        writer.close()
    return results


def memory(server: Oodgate) -> str:
    front, engine = (
        max(p.memory_info().rss for p in server.processes(f"{m}.process")) / 1e6 for m in ("api", "engine")
    )
    return f"front {front:.0f} MB, engine {engine:.0f} MB"


async def overload(server: Oodgate, photos: list[bytes], peak: float, seconds: int) -> None:
    flooding, slowest = asyncio.create_task(flood(server, photos, 10 * peak, seconds)), 0.0
    for quarter in range(1, 5):
        await asyncio.sleep(seconds / 4 - 0.2)
        for path in "/healthz", "/readyz", "/metrics":
            response = await asyncio.to_thread(server.http.get, path)
            slowest = max(slowest, response.raise_for_status().elapsed.total_seconds())
        print(f"  after {quarter}/4: {memory(server)}")
    results, waits = await flooding, defaultdict(list)
    for sent, answered, status in results:
        waits[status].append(answered - sent)
    goodput = sum(status == 200 and answered < seconds for _, answered, status in results) / seconds
    print(
        f"  goodput {goodput:.1f} a second, {goodput / peak:.0%} of peak; slowest health check {1000 * slowest:.0f} ms"
    )
    for status, times in sorted(waits.items()):
        p50, p99 = 1000 * np.percentile(times, [50, 99])
        print(f"  {status}: {len(times)} replies, p50 {p50:.0f} ms, p99 {p99:.0f} ms")


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--seconds", type=int, default=40, help="of overload")
    parser.add_argument("--requests", type=int, default=0, help="then send this many, watching memory")
    options = parser.parse_args()
    inputs = Inputs(options)
    photos = inputs.photos()
    with Oodgate("--bundle", inputs.bundle(), "--device", options.device) as server:
        peak = load.drive(server, load.raw(photos), 64, options.seconds).rate
        print(f"Peak {peak:.1f} a second. At ten times that:")
        asyncio.run(overload(server, photos, peak, options.seconds))
        sent = 0
        while sent < options.requests:
            sent += load.drive(server, load.raw(photos), 64, 1 + int(options.requests / peak / 5)).requests
            print(f"After {sent} more requests: {memory(server)}")


if __name__ == "__main__":
    main()
