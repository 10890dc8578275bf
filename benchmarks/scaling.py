"""How the time of each step that needs no model grows, from a small input to a large one."""

import statistics
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks.inputs import made_up_photo, sixteen_bit_tiff
from oodgate.datasets.image_sets import ImageSet
from oodgate.imaging.decode import decode
from oodgate.imaging.preprocessing import Preprocessing
from oodgate_detectors import error_bound
from oodgate_detectors.quality import auroc_gain

Step = Callable[[], object]

_PREPROCESSING = Preprocessing(224, 224, 0.875, "center", "bicubic", (0.5,) * 3, (0.5,) * 3)
_RUNS = 3


def deep_tiff(pixels: int, mode: str, compression: str | None = None) -> Step:
    width = round((pixels * 4 / 3) ** 0.5)
    data = sixteen_bit_tiff(made_up_photo(0, width, pixels // width).convert(mode), compression)
    return lambda: decode(data, _PREPROCESSING)


def image_list(rows: int, folder: Path) -> Step:
    (folder / "0.jpg").touch()
    source = folder / f"{rows}.csv"
    source.write_text("path,label,group\n" + "".join(f"{n}.jpg,class {n % 20},visit {n // 9}\n" for n in range(rows)))
    return lambda: ImageSet.read(source)


def promise_on_errors(images: int) -> Step:
    rng = np.random.default_rng(0)
    doubts = rng.random(images)
    wrong = rng.random(images) < 0.3 * doubts**4

    def step() -> object:
        error_bound._answers_needed.cache_clear()
        return error_bound.LabelledAnswers(doubts, wrong, np.arange(images)).require(0.05)

    return step


def paired_auroc(images: int) -> Step:
    old_known, new_known, old_unknown, new_unknown = np.random.default_rng(0).normal(size=(4, images // 2))
    return lambda: auroc_gain((new_known, [new_unknown]), (old_known, [old_unknown]))


def main() -> None:
    print("| Step | Small | ms | Large | ms |\n| --- | --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as folder:
        pixels, images = (200_000, 12_000_000), (300, 200_000)
        steps: list[tuple[str, Callable[[int], Step], tuple[int, int]]] = [
            ("16-bit grey TIFF, by pixels", lambda size: deep_tiff(size, "L"), pixels),
            ("16-bit RGB TIFF", lambda size: deep_tiff(size, "RGB"), pixels),
            ("the same with Deflate", lambda size: deep_tiff(size, "RGB", "zlib"), pixels),
            ("reading a list, by rows", lambda size: image_list(size, Path(folder)), images),
            ("the promise on errors, by images", promise_on_errors, images),
            ("`compare`'s test of AUROC, by images", paired_auroc, images),
        ]
        for name, prepare, sizes in steps:
            seconds = [statistics.median(timeit.repeat(prepare(size), number=1, repeat=_RUNS)) for size in sizes]
            cells = (f"{size:,} | {1000 * time:,.1f}" for size, time in zip(sizes, seconds, strict=True))
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
