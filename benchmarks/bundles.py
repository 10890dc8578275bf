"""Bundles side by side: how soon each gives its first verdict, and its rate in service and in the library.

python -m benchmarks.bundles plain with-reference taught --photos photos
"""

import argparse
import statistics
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from PIL import Image

from benchmarks import load
from benchmarks.servers import OODGATE, Oodgate
from benchmarks.ways_in import Figure, enlarged, seconds_for
from oodgate import Gate
from oodgate.datasets.files import image_files

_CONNECTIONS, _SECONDS, _PHOTOS, _LARGE_PHOTOS = 32, 6, 64, 16
_FIRST_VERDICT = "import sys, oodgate; print(oodgate.Gate.load(sys.argv[1]).predict(sys.argv[2]), flush=True)"


def seconds_to_first_line(*command: object) -> float:
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE) as process:
        assert process.stdout
        seconds = seconds_for(process.stdout.readline)
    if process.returncode:
        raise SystemExit(f"{command} failed.")
    return seconds


def figures(bundle: Path, files: list[Path], large: list[bytes]) -> Iterator[Figure]:
    with Oodgate("--bundle", bundle) as server:
        photos = load.raw([file.read_bytes() for file in files])
        yield "`POST /predict`", load.drive(server, photos, _CONNECTIONS, _SECONDS).rate
    with Gate.load(bundle) as gate:
        yield "`predict`, one at a time", len(files) / seconds_for(lambda: list(map(gate.predict, files)))
        yield "`predict_many`", len(files) / seconds_for(lambda: list(gate.predict_many(files)))
        yield "`predict_many`, 12 megapixels", len(large) / seconds_for(lambda: list(gate.predict_many(large)))
    python = sys.executable, "-c"
    yield "first verdict of `Gate.load`, s", seconds_to_first_line(*python, _FIRST_VERDICT, bundle, files[0])
    yield "first verdict of `oodgate score`, s", seconds_to_first_line(*OODGATE, "score", "--bundle", bundle, files[0])
    yield "`import torch` alone, s", seconds_to_first_line(*python, "import torch; print(flush=True)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("bundles", type=Path, nargs="+")
    parser.add_argument("--photos", type=Path, required=True)
    parser.add_argument("--runs", type=int, default=3, help="in which the bundles take turns; the median is given")
    options = parser.parse_args()
    files = image_files(options.photos)[:_PHOTOS]
    large = [enlarged(Image.open(file).convert("RGB"), (4000, 3000)) for file in files[:_LARGE_PHOTOS]]
    results: dict[str, dict[Path, list[float]]] = defaultdict(lambda: defaultdict(list))
    for bundle in options.bundles * options.runs:
        for name, value in figures(bundle, files, large):
            results[name][bundle].append(value)
    print(f"| Images a second, unless stated | {' | '.join(bundle.name for bundle in options.bundles)} |")
    print("| --- " * (len(options.bundles) + 1) + "|")
    for name, by_bundle in results.items():
        print(f"| {name} | {' | '.join(f'{statistics.median(values):.1f}' for values in by_bundle.values())} |")


if __name__ == "__main__":
    main()
