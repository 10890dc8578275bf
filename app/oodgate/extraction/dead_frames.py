"""Finding the frames that a camera gives when it shows nothing, which would teach the gate to accept their like."""

from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from oodgate.errors import OodgateError
from oodgate.imaging.preprocessing import Preprocessing

_SIDE = 32  # coarse enough to average a sensor's noise away
_ENDS = 0.03, 0.97  # a time stamp covers less than is cut off
_LEAST_CONTRAST = 12  # of 255. The flattest of 5,000 photos of objects, steel and land had 15.
_WHITE, _MOST_WHITE = 245, 0.9
_FROZEN_COPIES = 4
_MOST_NAMED = 20


def exposures(pixels: Tensor, preprocessing: Preprocessing) -> Tensor:
    """Returns a row for each image: its contrast, and the share of it that is white."""
    grey = pixels[:, ::2, ::2].float().mean(3)
    if preprocessing.crop_mode == "border":
        is_border = (pixels[:, ::2, ::2] == torch.tensor(preprocessing.fill, device=pixels.device)).all(3)
        grey = grey.masked_fill(is_border.all(1, keepdim=True) | is_border.all(2, keepdim=True), torch.nan)
    cells = functional.adaptive_avg_pool2d(grey, _SIDE).flatten(1)
    low, high = cells.nanquantile(torch.tensor(_ENDS, device=pixels.device), 1)
    white = (cells >= _WHITE).sum(1) / cells.isfinite().sum(1)
    return torch.stack([high - low, white], 1).nan_to_num()


def refuse_dead_frames(paths: list[Path], exposures: Tensor, thumbnails: Tensor) -> None:
    """Raises if any image is blank, glared or frozen. Each is judged against its set, which may be faint scans."""
    contrast, white = exposures.T
    _, which, counts = thumbnails.unique(dim=0, return_inverse=True, return_counts=True)
    faults = {
        "frozen": counts[which] >= _FROZEN_COPIES * counts.median(),
        "blank": contrast <= min(_LEAST_CONTRAST, contrast.quantile(0.9) / 8),
        "glared": (white >= _MOST_WHITE) & (white.quantile(0.25) < 0.5),
    }
    dead = {paths[row]: fault for fault, found in faults.items() for row in found.nonzero()[:, 0].tolist()}
    if not dead:
        return
    lines = [f"  {fault}: {str(path)!r}" for path, fault in sorted(dead.items())[:_MOST_NAMED]]
    if len(dead) > _MOST_NAMED:
        lines.append(f"  and {len(dead) - _MOST_NAMED} more")
    raise OodgateError(
        f"{len(dead)} of {len(paths)} images are blank, glared or frozen frames, and the gate would learn to accept "
        "their like. Remove them, or add --trust-images if they belong.\n" + "\n".join(lines)
    )
