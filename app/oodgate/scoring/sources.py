"""From an image as a program holds it to what the pipeline takes."""

import io
import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from oodgate.engine.runner import Source
from oodgate.errors import Code, Failure
from oodgate.imaging.decode import prepared
from oodgate.imaging.loading import Loaded
from oodgate.imaging.preprocessing import Preprocessing
from oodgate.options import AnyPath

ImageLike = AnyPath | bytes | bytearray | memoryview | Image.Image | NDArray[Any]

_ARRAYS = "An array must be uint8, and height x width, or height x width x 1, 3 (RGB) or 4 (RGBA), or else grey uint16."


def source_of(image: ImageLike, preprocessing: Preprocessing) -> Source:
    """Copies whatever is in memory, so that a caller may fill the same buffer with its next frame."""
    if isinstance(image, str | os.PathLike):
        return Path(image)
    if isinstance(image, bytes | bytearray | memoryview):
        return bytes(image)
    if not isinstance(image, Image.Image):
        if not isinstance(image, np.ndarray):
            return Failure(
                Code.UNSUPPORTED_FORMAT, f"A {type(image).__name__} is no path, file's bytes, image or array."
            )
        array = image[..., 0] if image.shape[2:] == (1,) else image
        is_known = array.dtype == np.uint8 and array.shape[2:] in ((3,), (4,))
        if not (is_known or (array.ndim == 2 and array.dtype in (np.uint8, np.uint16))) or not array.size:
            return Failure(Code.UNSUPPORTED_FORMAT, f"{_ARRAYS} This is {image.dtype} {image.shape}.")
        image = Image.fromarray(array)
    try:
        image.load()
        if image.mode[0] not in "IF":
            return prepared(Loaded(image, image.size), preprocessing)[0]
        file = io.BytesIO()
        image.save(file, "TIFF", exif=image.getexif())  # so that the rules for deep files apply
        return file.getvalue()
    except Exception as error:  # Pillow reads a file only now, and its decoders raise a dozen types
        return Failure(Code.CORRUPT_IMAGE, f"The image cannot be read: {error}")
