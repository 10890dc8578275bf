"""From an image file to a model's input, on a CPU."""

import math

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from oodgate.imaging.colour import to_srgb
from oodgate.imaging.loading import Loaded, load, orientation
from oodgate.imaging.preprocessing import Preprocessing, Span
from oodgate.imaging.resizing import resized

Pixels = NDArray[np.uint8]  # height x width x 3, upright sRGB

# EXIF orientation: the turn that makes it upright, and whether the upright x and y run against the stored order.
_UPRIGHT = {
    1: (None, False, False),
    2: (Image.Transpose.FLIP_LEFT_RIGHT, True, False),
    3: (Image.Transpose.ROTATE_180, True, True),
    4: (Image.Transpose.FLIP_TOP_BOTTOM, False, True),
    5: (Image.Transpose.TRANSPOSE, False, False),
    6: (Image.Transpose.ROTATE_270, True, False),
    7: (Image.Transpose.TRANSVERSE, True, True),
    8: (Image.Transpose.ROTATE_90, False, True),
}
_WIDEST_FILTER = 3  # Lanczos, in output pixels to each side


def decode(data: bytes, preprocessing: Preprocessing) -> Pixels:
    return decode_with_size(data, preprocessing)[0]


def decode_with_size(data: bytes, preprocessing: Preprocessing) -> tuple[Pixels, tuple[int, int]]:
    return prepared(load(data, preprocessing), preprocessing)


def prepared(loaded: Loaded, preprocessing: Preprocessing) -> tuple[Pixels, tuple[int, int]]:
    """Returns the model's input, and the width and height of the whole image when upright."""
    image, (width, height), shrink = loaded
    tag = orientation(image)  # Pillow's TIFF and HEIF decoders have turned the image already, and dropped the tag
    turn, x_reversed, y_reversed = _UPRIGHT[tag]
    if turn is not None:
        image = image.transpose(turn)
    if tag >= 5:
        width, height = height, width

    x, y = preprocessing.spans(width, height)
    # A draft's last row and column are partly padding, which a turn can bring to the front.
    x = x.in_draft(shrink, image.width - width / shrink if x_reversed else 0)
    y = y.in_draft(shrink, image.height - height / shrink if y_reversed else 0)
    (left, right), (top, bottom) = _with_margin(x, image.width), _with_margin(y, image.height)
    image = to_srgb(image.crop((left, top, right, bottom)))

    box = x.start - left, y.start - top, min(x.stop, right) - left, min(y.stop, bottom) - top
    image = resized(image, box, (x.length, y.length), preprocessing)
    canvas = Image.new("RGB", (preprocessing.width, preprocessing.height), preprocessing.fill)
    canvas.paste(image, (x.offset, y.offset))
    return np.asarray(canvas), (width, height)


def _with_margin(span: Span, limit: int) -> tuple[int, int]:
    margin = _WIDEST_FILTER * max(span.scale, 1) + 1
    return max(0, math.floor(span.start - margin)), min(limit, math.ceil(span.stop + margin))
