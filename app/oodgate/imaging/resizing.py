"""Resampling a box of an image, as each version of the preprocessing does it."""

import platform

from PIL import Image

from oodgate.imaging.preprocessing import Preprocessing

Box = tuple[float, float, float, float]  # left, top, right, bottom

# cykooz.resizer is built for x86-64 alone. Elsewhere Pillow stands in, and the check pictures show that it agrees.
_SIMD_FILTERS = {}
if platform.machine() == "x86_64":
    from cykooz_resizer import CropBox, FilterType, ResizeAlg, ResizeOptions, Resizer

    _SIMD_FILTERS = {"bilinear": FilterType.bilinear, "bicubic": FilterType.catmull_rom, "lanczos": FilterType.lanczos3}


def resized(image: Image.Image, box: Box, size: tuple[int, int], preprocessing: Preprocessing) -> Image.Image:
    """Version 2 has Pillow's filters with shorter weights, and is about four times as fast."""
    if preprocessing.version == 1 or preprocessing.interpolation not in _SIMD_FILTERS:
        return image.resize(size, Image.Resampling[preprocessing.interpolation.upper()], box)
    algorithm = ResizeAlg.convolution(_SIMD_FILTERS[preprocessing.interpolation])
    left, top, right, bottom = box
    width, _ = size
    # Across and then down, as Pillow and the GPU go. Levels are clipped between the passes, so the order shows.
    narrowed, result = Image.new(image.mode, (width, image.height), None), Image.new(image.mode, size, None)
    Resizer().resize_pil(
        image, narrowed, ResizeOptions(algorithm, crop_box=CropBox(left, 0, right - left, image.height))
    )
    Resizer().resize_pil(narrowed, result, ResizeOptions(algorithm, crop_box=CropBox(0, top, width, bottom - top)))
    return result
