"""Finding the frames that a camera gives when it shows nothing, which would teach the gate to accept their like."""

from pathlib import Path

from torch import Tensor

from oodgate.errors import OodgateError

_LEAST_CONTRAST = 12  # of 255. The flattest of 5,000 photos of objects, steel and land had 15.
_MOST_WHITE = 0.9
_FROZEN_COPIES = 4
_MOST_NAMED = 20


def refuse_dead_frames(paths: list[Path], looks: Tensor, thumbnails: Tensor) -> None:
    """Raises if any image is blank, glared or frozen. Each is judged against its set, which may be faint scans."""
    contrast, white, *_ = looks.T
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
