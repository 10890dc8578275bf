"""The shipped bundle on real photos, through the running server."""

import numpy as np
from benchmarks.inputs import encoded
from PIL import Image

from oodgate.bundle.reader import Bundle
from oodgate.datasets.files import image_files, spread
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
    rng, patches, peaks = np.random.default_rng(0), [], []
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
        peaks.append(corners[0] + cell * (corners[1] - corners[0]))
        patches.append((left, top))
    offsets = np.array(peaks)[:, None] - np.array(patches)
    on_patch = ((offsets >= 0) & (offsets < 90)).all(2)
    hits, chance = on_patch.diagonal().mean(), on_patch[~np.eye(60, dtype=bool)].mean()  # chance: another photo's patch
    print(f"hits {hits:.0%}, chance {chance:.0%}")
    assert hits > 2 * chance


def test_ordinary_photos_stay_cool_and_textures_are_strange_all_over(data, default_server):
    def heat_maps(folder):
        files = spread(image_files(data / folder), 60)
        return [default_server.http.post("/explain", content=file.read_bytes()).json()["heat_map"] for file in files]

    photos, textures = heat_maps("imagenet/test"), heat_maps("ood/textures")
    hot, all_over = sum(np.max(m["values"]) >= 0.5 for m in photos), sum(m["strange_all_over"] for m in textures)
    print(f"of 60, {hot} photos have a hot cell, and {all_over} textures are strange all over")
    assert all(heat_map["calibrated"] for heat_map in photos)
    assert (hot <= 9, all_over >= 40) == (True, True)
