"""Changes that happen to a photo on its way to a server, and that should not move its score."""

from collections.abc import Callable

import msgspec
from PIL import Image

from oodgate.imaging.decode import Pixels, decode, decode_with_size
from oodgate.imaging.encoding import as_jpeg
from oodgate.imaging.preprocessing import Preprocessing

_THUMBNAIL_SIDE, _LARGEST_SIDE = 256, 1600


def _saved_again(photo: Image.Image) -> bytes:
    return as_jpeg(photo, 75)


def _thumbnail(photo: Image.Image) -> bytes:
    side = min(_THUMBNAIL_SIDE, max(1, 3 * max(photo.size) // 4))
    smaller = photo.copy()
    smaller.thumbnail((side, side))
    return as_jpeg(smaller, 90)


CHANGES: dict[str, Callable[[Image.Image], bytes]] = {"jpeg-75": _saved_again, "thumbnail": _thumbnail}


def changed(data: bytes, change: str, preprocessing: Preprocessing) -> Pixels:
    """What the model sees of an image file after the change."""
    _, size = decode_with_size(data, preprocessing)
    width, height = (max(1, side * min(max(size), _LARGEST_SIDE) // max(size)) for side in size)
    whole = msgspec.structs.replace(preprocessing, width=width, height=height, crop_pct=1, crop_mode="squash")
    return decode(CHANGES[change](Image.fromarray(decode(data, whole))), preprocessing)
