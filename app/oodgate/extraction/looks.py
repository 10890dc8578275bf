"""Plain measures of an image's pixels, which tell a fault of the camera from a strange subject."""

import torch
from torch import Tensor
from torch.nn import functional

from oodgate.imaging.preprocessing import Preprocessing

LOOKS_WIDTH = 4
_SIDE = 32  # coarse enough to average a sensor's noise away
_ENDS = 0.03, 0.97  # a time stamp covers less than is cut off
_WHITE = 245
_USUAL = 0.02, 0.98


def looks_of(pixels: Tensor, preprocessing: Preprocessing) -> Tensor:
    """Returns a row for each image: its contrast, the share of it that is white, its brightness and its sharpness."""
    grey = pixels[:, ::2, ::2].float().mean(3)
    if preprocessing.crop_mode == "border":
        is_border = (pixels[:, ::2, ::2] == torch.tensor(preprocessing.fill, device=pixels.device)).all(3)
        grey = grey.masked_fill(is_border.all(1, keepdim=True) | is_border.all(2, keepdim=True), torch.nan)
    cells = functional.adaptive_avg_pool2d(grey, _SIDE).flatten(1)
    low, high = cells.nanquantile(torch.tensor(_ENDS, device=pixels.device), 1)
    white = (cells >= _WHITE).sum(1) / cells.isfinite().sum(1)
    slope, curvature = (grey.diff(order).abs().flatten(1).nanmean(1) for order in (1, 2))
    return torch.stack([high - low, white, cells.nanmean(1), curvature / slope], 1).nan_to_num()


def usual_range(looks: Tensor) -> Tensor:
    return looks.quantile(torch.tensor(_USUAL), 0)


def likely_cause(looks: Tensor, usual: Tensor | None) -> str:
    """Returns a word for what sets one image's pixels well apart from the usual range, or nothing."""
    if usual is None:
        return ""
    (contrast, _, brightness, sharpness), (low, high) = looks.tolist(), usual.tolist()
    (least_contrast, _, least_brightness, least_sharpness), most_brightness = low, high[2]
    causes = {
        "dark": brightness < 0.7 * least_brightness,
        "overexposed": 255 - brightness < 0.7 * (255 - most_brightness),
        "nearly blank": contrast < 0.4 * least_contrast,
        "blurred": sharpness < 0.85 * least_sharpness,
    }
    return next((cause for cause, applies in causes.items() if applies), "")
