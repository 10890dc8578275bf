"""Images that no classifier was made for. A detector that cannot tell them from real ones is useless."""

import string
from collections.abc import Callable

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageFont

from oodgate.imaging.decode import Pixels


def noise(like: Pixels, rng: Generator) -> Pixels:
    height, width, _ = like.shape
    grain = 2 ** int(rng.integers(5))
    coarse = rng.integers(256, size=(max(2, height // grain), max(2, width // grain), 3), dtype=np.uint8)
    return np.asarray(Image.fromarray(coarse).resize((width, height)))


def blank(like: Pixels, rng: Generator) -> Pixels:
    return np.full_like(like, rng.integers(256, size=rng.choice([1, 3])))


def text(like: Pixels, rng: Generator) -> Pixels:
    height, width, _ = like.shape
    size = max(6, int(height / rng.uniform(6, 20)))
    ink, paper = rng.permutation([rng.integers(80, size=3), rng.integers(180, 256, size=3)]).tolist()
    page = Image.new("RGB", (width, height), tuple(paper))
    letters = rng.choice(list(string.ascii_letters + " " * 10), size=(height // size, 2 * width // size))
    ImageDraw.Draw(page).text((2, 2), "\n".join(map("".join, letters)), tuple(ink), ImageFont.load_default(size))
    return np.asarray(page)


def shuffled(like: Pixels, rng: Generator) -> Pixels:
    height, width, _ = like.shape
    count = int(rng.choice([8, 14]))
    rows, columns = height // count, width // count
    tiles = like[: rows * count, : columns * count].reshape(count, rows, count, columns, 3).swapaxes(1, 2)
    tiles = rng.permutation(tiles.reshape(-1, rows, columns, 3)).reshape(tiles.shape)
    mosaic = tiles.swapaxes(1, 2).reshape(rows * count, columns * count, 3)
    return np.asarray(Image.fromarray(mosaic).resize((width, height)))


PROBES: dict[str, Callable[[Pixels, Generator], Pixels]] = {
    "noise": noise,
    "blanks": blank,
    "text": text,
    "shuffled patches": shuffled,
}
