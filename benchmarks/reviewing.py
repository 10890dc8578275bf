"""How long `review` and `teach` take at each size, and what a taught bundle costs in service.

    python -m benchmarks.reviewing --bundle live --images traffic [--sizes 500 50000]

The traffic is made from the given images by cropping. Every tenth is said not to belong.
"""

import argparse
import functools
import itertools
import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

import oodgate
from benchmarks.ways_in import seconds_for
from oodgate.bundle.reader import Bundle
from oodgate.datasets.answers_file import Answer
from oodgate.datasets.files import image_files
from oodgate.options import ReviewOptions
from oodgate.reviewing.for_teaching import ForTeaching
from oodgate.reviewing.interview import SCREEN

_SCREENS, _MANY_ANSWERS, _RUNS = 5, 5000, 25


def make_traffic(photos: list[Image.Image], count: int, folder: Path) -> None:
    rng = np.random.default_rng(0)
    folder.mkdir()
    for number, photo in zip(range(count), itertools.cycle(photos), strict=False):
        box = np.r_[rng.uniform(0, 0.3, 2), rng.uniform(0.7, 1, 2)] * (*photo.size, *photo.size)
        photo.resize((128, 128), box=tuple(box.tolist())).save(folder / f"{number}.jpg")


def answers_for(paths: list[Path]) -> dict[Path, Answer]:
    return {path: Answer(int(path.stem) % 10 != 0) for path in paths}


def measure(bundle: Path, folder: Path, files: list[Path]) -> None:
    """Prints the times for the traffic in a folder. `files` are for timing the gate itself."""
    images, answers, out = folder / "traffic", folder / "answers.csv", folder / "taught"
    options = ReviewOptions(bundle, images=images, answers=answers)
    start = functools.partial(ForTeaching, Bundle.open(bundle), options)
    first, again, review = seconds_for(start), seconds_for(start), start()
    print(f"{len(review.seen.paths):,} images: {first:.1f} s to start, and {again:.1f} s to start again")
    screens = []
    for _ in range(_SCREENS):
        screens.append(seconds_for(lambda: review.questions(SCREEN)))
        review.answers.write(answers_for([review.seen.paths[row] for row in review.questions(SCREEN).rows]))
    print(f"  at most {max(screens):.2f} s between screens")
    for more in [], review.seen.paths[:_MANY_ANSWERS]:
        review.answers.write(answers_for(more))
        seconds = seconds_for(lambda: oodgate.teach(bundle, images=images, answers=answers, out=out, force=True))
        print(f"  {seconds:.1f} s to teach {len(review.answers.read()):,} answers", flush=True)
        cost_in_service(bundle, out, files)


def cost_in_service(old: Path, new: Path, files: list[Path]) -> None:
    with oodgate.Gate.load(old) as before, oodgate.Gate.load(new) as after:
        ways: dict[str, Callable[[oodgate.Gate], object]] = {
            "one at a time": lambda gate: list(map(gate.predict, files)),
            "in batches": lambda gate: list(gate.predict_many(files)),
        }
        for name, run in ways.items():
            ratios = [seconds_for(lambda: run(after)) / seconds_for(lambda: run(before)) for _ in range(_RUNS)]  # noqa: B023
            print(f"  taught over untaught time, {name}: {statistics.median(ratios):.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--bundle", type=Path, required=True)
    parser.add_argument("--images", type=Path, required=True)
    parser.add_argument("--sizes", type=int, nargs="+", default=[500, 50_000])
    options = parser.parse_args()
    files = image_files(options.images)
    photos = [Image.open(path).convert("RGB") for path in files]
    for size in options.sizes:
        with tempfile.TemporaryDirectory() as folder:
            make_traffic(photos, size, Path(folder, "traffic"))
            measure(options.bundle, Path(folder), files[:40])


if __name__ == "__main__":
    main()
