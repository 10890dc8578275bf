"""Any of Pillow's 8-bit modes to opaque 8-bit sRGB."""

import functools
import io

import numpy as np
from PIL import Image, ImageChops, ImageCms, ImageFile

LUMA = 0.299, 0.587, 0.114  # the weights of red, green and blue

_SRGB = ImageCms.createProfile("sRGB")
_LARGEST_CACHED_PROFILE = 2**20
_KEY_SCALES = {"L;2": 85, "L;4": 17}


def rescale_colour_key(image: ImageFile.ImageFile) -> None:
    """Pillow brings a PNG's samples to 8 bits but leaves its colour key at the file's depth. Call before loading."""
    key = image.info.get("transparency")
    scale = _KEY_SCALES.get(str(image.tile[0].args))
    if key is not None and scale:
        image.info["transparency"] = key * scale


def to_srgb(image: Image.Image) -> Image.Image:
    """Mode RGB or L, with the embedded profile applied and transparency laid on white."""
    profile = image.info.get("icc_profile")
    alpha = None
    if image.has_transparency_data:
        image = image.convert("LA" if image.mode in ("1", "L", "LA") else "RGBA")
        alpha = image.getchannel("A")
    mode = image.mode if image.mode == "CMYK" else "L" if image.mode in ("1", "L", "LA") else "RGB"
    if image.mode != mode:
        image = image.convert(mode)
    transform = srgb_transform(profile, mode)
    if transform:
        image = transform.apply(image)
    elif mode == "CMYK":
        image = image.convert("RGB")
    return Image.composite(image, Image.new(image.mode, image.size, "white"), alpha) if alpha else image


def srgb_transform(profile: object, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None where there is nothing to convert: no profile, a broken one, or one that is sRGB in effect."""
    if not profile or not isinstance(profile, bytes):
        return None
    build = _build_transform if len(profile) <= _LARGEST_CACHED_PROFILE else _build_transform.__wrapped__
    return build(profile, mode)


@functools.lru_cache(maxsize=16)
def _build_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        transform = ImageCms.buildTransform(io.BytesIO(profile), _SRGB, mode, "RGB")
    except ImageCms.PyCMSError:
        return None
    swatches = Image.frombytes(mode, (256, 1), np.random.default_rng(0).bytes(256 * Image.getmodebands(mode)))
    change = ImageChops.difference(transform.apply(swatches), swatches.convert("RGB"))
    return transform if np.asarray(change).max() > 1 else None
