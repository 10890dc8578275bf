"""A screen of questions as the page shows it: look-alikes together, each with what is known of it."""

from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy.cluster.hierarchy import fcluster, leaves_list, linkage

from oodgate.extraction.looks import likely_cause
from oodgate.imaging.decode import decode_with_size
from oodgate.imaging.encoding import as_jpeg
from oodgate.imaging.header import read_header
from oodgate.imaging.preprocessing import Preprocessing
from oodgate.reviewing.interview import Interview

_FURTHEST_LOOK_ALIKES = 0.82  # one less their mean cosine


class Card(NamedTuple):
    row: int
    name: str
    nearest: str  # the classifier's answer
    cause: str


def groups_of(interview: Interview, rows: list[int]) -> list[list[Card]]:
    """Returns the largest group first. Images like no other are groups of one."""
    seen, labels, usual = interview.seen, interview.bundle.manifest.labels, interview.usual_looks
    numbers = seen.predicted[rows].numpy()
    if len(rows) > 1 and seen.vectors.numel():
        tree = linkage(seen.vectors[rows].double().numpy(), "average", "cosine", optimal_ordering=True)
        order = leaves_list(tree)
        rows, numbers = [rows[place] for place in order], fcluster(tree, _FURTHEST_LOOK_ALIKES, "distance")[order]
    cards = [
        Card(row, seen.paths[row].name, labels[seen.predicted[row]], likely_cause(seen.looks[row], usual))
        for row in rows
    ]
    groups = [[cards[place] for place in np.flatnonzero(numbers == number)] for number in dict.fromkeys(numbers)]
    return sorted(groups, key=len, reverse=True)


def picture(data: bytes, side: int, bit_depth: int | None) -> bytes:
    """Returns the whole image as a JPEG that fits a square, since browsers show few of the formats that we read."""
    read_header(data)  # for its limits: the file may have changed since it was scored
    fitted = Preprocessing(side, side, 1, "border", "bicubic", (0,), (1,), bit_depth)
    pixels, size = decode_with_size(data, fitted)
    x, y = fitted.spans(*size)
    return as_jpeg(Image.fromarray(pixels[y.offset :, x.offset :][: y.length, : x.length]), quality=88)
