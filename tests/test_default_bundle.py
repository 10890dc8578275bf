"""The shipped bundle on real photos, through the running server."""

import numpy as np
from benchmarks.inputs import encoded
from PIL import Image

from oodgate.bundle.reader import Bundle
from oodgate.offline.extraction import spread
from oodgate.offline.files import image_files
from oodgate.settings import DEFAULT_BUNDLE
from oodgate_client import Client
from oodgate_detectors.quality import share


def test_it_is_small_and_holds_both_papers_detectors():
    assert sum(path.stat().st_size for path in DEFAULT_BUNDLE.iterdir()) < 15e6
    assert {"epa", "pca-fusion"} <= Bundle.open(DEFAULT_BUNDLE).manifest.detectors.keys()


def test_it_keeps_its_promise_and_catches_most_outliers(data, default_server):
    def rejections(folder):
        with Client(default_server.url, api_key="first-key", retries=10) as client:
            return [not verdict.accepted for verdict in client.predict_many(image_files(folder))]

    false_alarms = rejections(data / "imagenet/test")
    caught = {folder.name: np.mean(rejections(folder)) for folder in (data / "ood").iterdir()}
    print(f"false alarms {np.mean(false_alarms):.1%}, caught {caught}")
    assert share(sum(false_alarms), len(false_alarms)).low <= 5
    assert np.mean(list(caught.values())) >= 0.68


def test_the_heat_map_points_at_a_pasted_texture(data, default_server):
    rng, hits = np.random.default_rng(0), []
    photos, textures = (spread(image_files(data / folder), 60) for folder in ("imagenet/test", "ood/textures"))
    for photo, texture in zip(photos, textures, strict=True):
        canvas, (left, top) = (
            Image.open(photo).convert("RGB").resize((320, 256)),
            rng.integers(135, size=2) + np.array([48, 16]),
        )
        canvas.paste(Image.open(texture).resize((256, 256)).crop((0, 0, 90, 90)), (left, top))  # a sixth of the crop
        heat = default_server.http.post("/explain", content=encoded(canvas, "PNG")).json()["heat_map"]
        cell = (np.array(divmod(np.argmax(heat["values"]), 7))[::-1] + 0.5) / 7
        corners = np.reshape(heat["box"], (2, 2)) * canvas.size
        x, y = corners[0] + cell * (corners[1] - corners[0])
        hits.append(left <= x < left + 90 and top <= y < top + 90)
    print(f"{sum(hits)} of {len(hits)} hits")
    assert np.mean(hits) > 0.6  # always pointing at the very middle would hit 44%, and at random 16%
