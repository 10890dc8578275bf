"""The frames that a camera gives at night, in glare, or when it hangs."""

import numpy as np
import pytest
from benchmarks.inputs import encoded
from PIL import Image, ImageDraw

from helpers import TINY_BUNDLE, folder_of, in_process_oodgate, tiny_photo


def frame(level, seed):
    """With a sensor's noise and a time stamp."""
    noise = np.random.default_rng(seed).normal(level, 3, (360, 400, 3))
    image = Image.fromarray(noise.clip(0, 255).astype(np.uint8))
    ImageDraw.Draw(image).text((60, 40), f"03:1{seed}:07", "white")
    return encoded(image)


DEAD = {
    "black": [frame(4, seed) for seed in range(4)],
    "grey": [frame(120, 0)],
    "white": [frame(255, seed) for seed in range(2)],
    "frozen": [tiny_photo(4000)] * 5,
}


@pytest.mark.parametrize("kind", DEAD)
def test_dead_frames_stop_a_calibration_by_name_unless_they_belong(tmp_path, kind):
    images = folder_of(tmp_path / "images", [*map(tiny_photo, range(2000, 2090)), *DEAD[kind]])
    command = "calibrate", "--bundle", TINY_BUNDLE, "--images", images, "--out", tmp_path / "out"
    message = in_process_oodgate(*command, ok=False).output
    named = [path.name for path in sorted(images.iterdir()) if str(path) in message]
    assert named == [f"{90 + index:03}.jpg" for index in range(len(DEAD[kind]))]
    assert not (tmp_path / "out").exists()
    in_process_oodgate(*command, "--trust-images")


@pytest.mark.parametrize("dead_in", ["fit", "calibration"])
def test_a_black_frame_stops_a_fit(tmp_path, dead_in):
    for name, first in ("fit", 0), ("calibration", 2000):
        folder_of(tmp_path / name, map(tiny_photo, range(first, first + 70)))
    (tmp_path / dead_in / "night.jpg").write_bytes(DEAD["black"][0])
    sets = "--images", tmp_path / "fit", "--calibration", tmp_path / "calibration"
    result = in_process_oodgate("fit", "--model", TINY_BUNDLE / "model", *sets, "--out", tmp_path / "out", ok=False)
    assert f"blank: '{tmp_path / dead_in / 'night.jpg'}'" in result.output
