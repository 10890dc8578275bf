"""Resampling a box of an image, as each version of the preprocessing does it."""

import platform

from PIL import Image

from oodgate.imaging.preprocessing import Preprocessing
from oodgate.imaging.sizes import Size

Box = tuple[float, float, float, float]  # left, top, right, bottom

# cykooz.resizer is built for x86-64 alone. Elsewhere Pillow stands in, and the check pictures show that it agrees.
_SIMD_FILTERS = {}
if platform.machine() == "x86_64":
    from cykooz_resizer import CropBox, FilterType, ResizeAlg, ResizeOptions, Resizer

    _SIMD_FILTERS = {"bilinear": FilterType.bilinear, "bicubic": FilterType.catmull_rom, "lanczos": FilterType.lanczos3}


def resized(image: Image.Image, box: Box, size: Size, preprocessing: Preprocessing) -> Image.Image:
    """Version 2 has Pillow's filters with shorter weights, and is about four times as fast."""
    interpolation = preprocessing.interpolation
    if preprocessing.version == 1:
        return _by_pillow(image, box, size, interpolation)
    resample = _by_simd if interpolation in _SIMD_FILTERS else _by_pillow
    left, top, right, bottom = box
    width, _ = size
    # Always across and then down, as the GPU goes. Levels are clipped between the passes, so the order shows.
    narrowed = resample(image, (left, 0, right, image.height), (width, image.height), interpolation)
    return resample(narrowed, (0, top, width, bottom), size, interpolation)


def _by_pillow(image: Image.Image, box: Box, size: Size, interpolation: str) -> Image.Image:
    return image.resize(size, Image.Resampling[interpolation.upper()], box)


def _by_simd(image: Image.Image, box: Box, size: Size, interpolation: str) -> Image.Image:
    left, top, right, bottom = box
    algorithm = ResizeAlg.convolution(_SIMD_FILTERS[interpolation])
    crop = CropBox(left, top, right - left, bottom - top)
    result = Image.new(image.mode, size, None)
    Resizer().resize_pil(image, result, ResizeOptions(algorithm, crop_box=crop))
    return result
