"""Any of Pillow's modes to opaque 8-bit sRGB."""

import functools
import io

import numpy as np
from PIL import ExifTags, Image, ImageChops, ImageCms, ImageFile, TiffImagePlugin

from oodgate.errors import Code, RefusalError

LUMA = 0.299, 0.587, 0.114  # the weights of red, green and blue

_SRGB = ImageCms.createProfile("sRGB")
_LARGEST_CACHED_PROFILE = 2**20
_KEY_SCALES = {"L;2": 85, "L;4": 17, "RGB;16B": 1 / 256}


def rescale_colour_key(image: ImageFile.ImageFile) -> None:
    """Pillow brings a PNG's samples to 8 bits but leaves its colour key at the file's depth. Call before loading."""
    key = image.info.get("transparency")
    if image.format == "PNG" and key is not None and (scale := _KEY_SCALES.get(str(image.tile[0].args))):
        image.info["transparency"] = tuple(int(v * scale) for v in key) if image.mode == "RGB" else int(key * scale)


def white_level(image: Image.Image) -> float:
    """The sample value that means white, for greyscale of more than 8 bits."""
    if image.mode == "F":
        return 1.0
    if isinstance(image, TiffImagePlugin.TiffImageFile) and image.tag_v2.get(ExifTags.Base.BitsPerSample) == (12,):
        return 4095
    return 65535


def to_srgb(image: Image.Image, white: float) -> Image.Image:
    """Mode RGB or L, with the embedded profile applied and transparency laid on white."""
    profile = image.info.get("icc_profile")
    if image.mode.startswith(("I", "F")):
        image = _to_eight_bits(image, white)
    alpha = None
    if image.has_transparency_data:
        image = image.convert("LA" if image.mode in ("1", "L", "LA") else "RGBA")
        alpha = image.getchannel("A")
    mode = image.mode if image.mode == "CMYK" else "L" if image.mode in ("1", "L", "LA") else "RGB"
    if image.mode != mode:
        image = image.convert(mode)
    if transform := srgb_transform(profile, mode):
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


def _to_eight_bits(image: Image.Image, white: float) -> Image.Image:
    samples = np.asarray(image)
    if not (samples.min() >= 0 and samples.max() <= white):
        raise RefusalError(
            Code.UNSUPPORTED_FORMAT,
            f"The samples run from {samples.min():g} to {samples.max():g}, outside 0 to {white:g}, "
            "so black and white are unknown. Save the image with 8 or 16 bits a sample.",
        )
    grey = Image.fromarray((samples * np.float32(255 / white) + 0.5).astype(np.uint8))
    if (key := image.info.get("transparency")) is not None:
        grey.putalpha(Image.fromarray(samples != key))
    return grey
