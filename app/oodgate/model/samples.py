"""Made-up images for tracing, warming up, and checking one way of running a model against another."""

import io

import torch
from PIL import Image
from torch import Tensor, nn

from oodgate.imaging.preprocessing import Preprocessing


def sample_pixels(preprocessing: Preprocessing, count: int) -> Tensor:
    """Smooth and colourful, and the same every time."""
    coarse = torch.rand(count, 3, 12, 12, generator=torch.Generator().manual_seed(0))
    smooth = nn.functional.interpolate(coarse, (preprocessing.height, preprocessing.width), mode="bilinear")
    return (255 * smooth).byte().permute(0, 2, 3, 1).contiguous()


def sample_jpeg(preprocessing: Preprocessing) -> bytes:
    file = io.BytesIO()
    Image.fromarray(sample_pixels(preprocessing, 1)[0].numpy()).resize((500, 375)).save(file, "JPEG", quality=90)
    return file.getvalue()


def relative_error(actual: Tensor, expected: Tensor) -> float:
    """The worst row's. NaN compares as false, so test for being small enough."""
    difference = (actual.cpu().float() - expected).norm(dim=1)
    return float((difference / expected.norm(dim=1).clamp(min=1e-12)).max())
