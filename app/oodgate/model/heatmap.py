"""Where in an image the features leave the in-distribution subspace."""

import math
import threading
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from oodgate.model.backbone import Backbone
from oodgate_detectors.methods.residual import Residual


class HeatMapper:
    def __init__(self, backbone: Backbone, subspace: Residual) -> None:
        self._backbone, self._subspace = backbone, subspace
        self._lock = threading.Lock()  # a backbone takes one thread at a time

    def __call__(self, feature_map: Tensor) -> Tensor | None:
        """From 0 to 1 for each cell of one image's last feature map. None if the model has no such grid."""
        cells = _cells(self._backbone.network, feature_map.float().cpu())
        if cells is None:
            return None
        try:
            with self._lock:
                local = self._backbone.pool(cells.flatten(0, 1))  # z as if the whole image were like that cell
        except (RuntimeError, AssertionError):  # attention pooling can insist on its full grid
            return None
        lengths = (local - self._subspace.origin).norm(dim=1, keepdim=True).clamp(min=1e-12)
        residuals = self._subspace.split(local)[1] / lengths
        grid = (residuals - residuals.mean(0)).T.reshape(-1, *cells.shape[:2])
        # Every cell has some residual, but it is noise unless the cells around it leave the subspace the same way.
        heat = (grid * functional.avg_pool2d(grid, 3, stride=1, padding=1)).sum(0)
        return (heat - heat.min()) / (heat.max() - heat.min()).clamp(min=torch.finfo().tiny)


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
