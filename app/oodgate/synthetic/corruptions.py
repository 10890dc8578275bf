"""Blur and digital shifts of in-distribution images, at strengths 1 to 5. Sizes are for 224 pixels, and scale."""

import io
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter
from scipy.ndimage import uniform_filter1d

from oodgate.imaging.decode import Pixels
from oodgate.imaging.encoding import as_jpeg

STRENGTHS = range(1, 6)
Corruption = Callable[[Image.Image, int], Image.Image]


def _gaussian_blur(image: Image.Image, strength: int) -> Image.Image:
    return image.filter(ImageFilter.GaussianBlur((1, 2, 3, 4, 6)[strength - 1] * image.width / 224))


def _motion_blur(image: Image.Image, strength: int) -> Image.Image:
    length = max(2, (5, 9, 15, 21, 31)[strength - 1] * image.width // 224)
    return Image.fromarray(uniform_filter1d(np.asarray(image), length, axis=1))


def _jpeg(image: Image.Image, strength: int) -> Image.Image:
    file = as_jpeg(image, quality=(25, 15, 10, 7, 4)[strength - 1])
    return Image.open(io.BytesIO(file), formats=["JPEG"])


def _pixelate(image: Image.Image, strength: int) -> Image.Image:
    cell = max(2, (2, 3, 4, 6, 8)[strength - 1] * image.width // 224)
    return image.reduce(cell).resize(image.size, Image.Resampling.NEAREST)


def _low_contrast(image: Image.Image, strength: int) -> Image.Image:
    return ImageEnhance.Contrast(image).enhance((0.4, 0.3, 0.2, 0.1, 0.05)[strength - 1])


FAMILIES: dict[str, list[Corruption]] = {
    "blur": [_gaussian_blur, _motion_blur],
    "digital": [_jpeg, _pixelate, _low_contrast],
}


def corrupt(images: list[Pixels], index: int, family: str, strength: int) -> Pixels:
    """The images take the family's kinds in turn."""
    kinds = FAMILIES[family]
    return np.asarray(kinds[index % len(kinds)](Image.fromarray(images[index]), strength))
