"""Where in an image the features leave the in-distribution subspace."""

import math
import threading
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from oodgate_detectors.methods.residual import Residual

if TYPE_CHECKING:
    from oodgate.model.backbone import Backbone

_TINY = torch.finfo().tiny
_ORDINARY_SHARE = 0.95  # of calibration images have no hot cell


class HeatScale(NamedTuple):
    """Two raw values for each cell. Objects sit in the middle and padding at the edge, so each has its own."""

    typical: Tensor
    hot: Tensor

    @classmethod
    def of(cls, maps: Tensor) -> HeatScale:
        """From the raw maps of calibration images."""
        mirrored = torch.cat([maps, maps.flip(1), maps.flip(2), maps.flip(1, 2)])
        typical, spread = mirrored.mean(0), mirrored.std(0).clamp(min=1e-12)
        hottest = ((maps - typical) / spread).amax((1, 2))
        return cls(typical, typical + spread * hottest.quantile(_ORDINARY_SHARE).clamp(min=1))


class HeatMapper:
    def __init__(self, backbone: Backbone, subspace: Residual, scale: HeatScale | None = None) -> None:
        self._backbone, self._subspace, self.scale = backbone, subspace, scale
        self._lock = threading.Lock()  # a backbone takes one thread at a time

    def __call__(self, feature_map: Tensor) -> Tensor | None:
        """From 0 to 1 for each cell, where a half is hot. With no scale, the image's own range is taken."""
        heat = self.raw(feature_map)
        if heat is None:
            return None
        if self.scale is None:
            return (heat - heat.min()) / (heat.max() - heat.min()).clamp(min=_TINY)
        typical, hot = self.scale
        excess = ((heat - typical) / (hot - typical).clamp(min=_TINY)).clamp(min=0)
        return 1 - 1 / (1 + excess.square())

    def raw(self, feature_map: Tensor) -> Tensor | None:
        """A number for each cell of one image's last feature map. None if the model has no such grid."""
        cells = _cells(self._backbone.network, feature_map.float().cpu())
        if cells is None:
            return None
        try:
            with self._lock:
                local = self._backbone.pool(cells.flatten(0, 1))  # z as if the whole image were like that cell
        except RuntimeError, AssertionError:  # attention pooling can insist on its full grid
            return None
        lengths = (local - self._subspace.origin).norm(dim=1, keepdim=True).clamp(min=1e-12)
        residuals = self._subspace.split(local)[1] / lengths
        grid = (residuals - residuals.mean(0)).T.reshape(-1, *cells.shape[:2])
        # Every cell has some residual, but it is noise unless the cells around it leave the subspace the same way.
        return functional.avg_pool2d(grid, 3, stride=1, padding=1).square().sum(0)


def _cells(network: Any, spatial: Tensor) -> Tensor | None:
    """Rows x columns of one-cell maps, in the layout that the network's head takes."""
    if spatial.ndim == 3 and getattr(network, "output_fmt", "") == "NHWC":
        return spatial[:, :, None, None, :]
    if spatial.ndim == 3:
        return spatial.permute(1, 2, 0)[..., None, None]
    if spatial.ndim == 2:
        prefix = getattr(network, "num_prefix_tokens", 0)
        side = math.isqrt(len(spatial) - prefix)
        if side * side == len(spatial) - prefix:
            return spatial[prefix:].view(side, side, 1, -1).expand(-1, -1, prefix + 1, -1)
    return None
