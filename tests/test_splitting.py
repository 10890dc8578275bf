from pathlib import Path

import pytest
import torch
from PIL import Image, ImageEnhance

from helpers import cpu_backend
from oodgate.datasets.files import image_files
from oodgate.datasets.image_sets import ImageSet
from oodgate.extraction.duplicates import SKETCH_WIDTH, Fingerprints
from oodgate.extraction.features import Extracted, extract
from oodgate.extraction.runner import ProgressRunner
from oodgate.fitting import split
from oodgate.model.classifier import Classifier
from oodgate.settings import DUPLICATE_SIMILARITY
from oodgate_detectors.calibration import Calibration


def holdout(images, fraction, groups=None, used=()):
    return split.with_holdout(
        images,
        fraction,
        users_groups=groups or {},
        already_used=set(used),
        similarity=DUPLICATE_SIMILARITY,
        false_alarm_rate=0.05,
    )


def extracted(sketches):
    return Extracted([Path(str(row)) for row in range(len(sketches))], range(len(sketches)), sketches, None)


def sketches(count, seed=0):
    return torch.randn(count, SKETCH_WIDTH, generator=torch.Generator().manual_seed(seed))


@pytest.mark.parametrize("visits", [4, 30, 200])
def test_a_users_groups_stay_on_one_side_and_so_do_the_images_used_before_the_split(visits):
    images = extracted(sketches(600))
    groups = {path: f"visit {row % visits}" for row, path in enumerate(images.paths[:-20])}
    used = split.surely_fit_images(ImageSet(Path(), images.paths, {}, groups), 0.3, 100)
    sides = holdout(images, 0.3, groups, used)
    fit, held_out = ([images.paths[row] for row in rows] for rows in (sides.fit_rows, sides.calibration.rows))
    assert set(map(groups.get, fit)) & set(map(groups.get, held_out)) <= {None}
    assert len(used) == 100 and set(used) <= set(fit)  # noqa: PT018
    assert len(held_out) == 600 - len(fit) == pytest.approx(180, abs=300 / visits + 1)


@pytest.mark.parametrize("seed", range(6))
def test_a_recurring_scene_reaches_the_threshold_whichever_side_it_falls_on(seed):
    all_sketches = sketches(400, seed)
    scene = torch.randperm(400, generator=torch.Generator().manual_seed(seed))[:60]
    all_sketches[scene] = all_sketches[scene[0]].clone()
    scores = torch.rand(400, generator=torch.Generator().manual_seed(seed)).index_fill(0, scene, 2)
    chosen = holdout(extracted(all_sketches), 0.4).calibration
    assert Calibration(scores[chosen.rows], chosen.groups.tolist()).threshold(0.05).value > 2


def test_different_images_from_a_new_camera_are_not_taken_for_duplicates():
    fit, new = sketches(200), sketches(70, seed=1) + 5 * sketches(1, seed=2)
    groups = Fingerprints.of(fit, DUPLICATE_SIMILARITY).groups_of_new(torch.cat([new, new[:1], fit[:1]]))
    assert len(groups[:70].unique()) == 70
    assert groups[70:].tolist() == [groups[0], -1]


def test_images_of_one_class_are_not_duplicates_but_frames_of_one_video_are():
    classes = sketches(5, seed=1)[torch.arange(300) % 5]
    assert len(Fingerprints.of(classes + 0.35 * sketches(300), DUPLICATE_SIMILARITY).groups().unique()) == 300
    assert len(Fingerprints.of(classes + 0.08 * sketches(300), DUPLICATE_SIMILARITY).groups().unique()) == 5


def test_bursts_stay_on_one_side_and_count_once(data, small_model, tmp_path):
    for number, path in enumerate(image_files(data / "imagenet/test")[:130]):
        with Image.open(path) as image:
            for frame, shift in enumerate([0, 4, 8]):
                moved = image.crop((shift, shift // 2, image.width - 8 + shift, image.height - 4 + shift // 2))
                ImageEnhance.Brightness(moved).enhance(1 + shift / 100).save(tmp_path / f"{number}-{frame}.jpg")
    with ProgressRunner(cpu_backend(Classifier.load(small_model))) as runner:
        images = extract(runner, image_files(tmp_path), "")
    sides = holdout(images, 0.5)
    fit, held_out = (
        [images.paths[i].name.split("-")[0] for i in rows] for rows in (sides.fit_rows, sides.calibration.distinct_rows)
    )
    assert (sides.calibration.groups >= 0).sum() == 3 * 130 - len(fit)
    assert not set(fit) & set(held_out)
    assert len(held_out) == len(set(held_out)) == pytest.approx(65, abs=2)


def test_near_duplicates_are_found_in_a_set_too_large_to_compare_in_pairs():
    originals = torch.randn(5000, SKETCH_WIDTH, generator=torch.Generator().manual_seed(0))
    copies = originals[:1000] + 0.3 * originals[:1000].roll(1, 1)
    groups = Fingerprints.of(torch.cat([originals, copies]), DUPLICATE_SIMILARITY).groups()
    assert len(groups.unique()) == 5000
    assert (groups[:1000] == groups[5000:]).all()


def test_folders_as_people_keep_them(tmp_path):
    kept = ["Cafe\u0301 au lait/deep/A.JPG", "no extension", "tea_cup/b.jpeg"]
    for name in [*kept, ".DS_Store", "tea_cup/._b.jpeg", "Thumbs.db", ".git/x", "tea_cup/b.json"]:
        (tmp_path / "root" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "root" / name).touch()
    root = tmp_path / "root"
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "elsewhere/c.png").touch()
    (root / "z link").symlink_to(tmp_path / "elsewhere")
    (root / "tea_cup/loop").symlink_to(root)
    files = image_files(root)
    assert [path.relative_to(root).as_posix() for path in files] == [*kept, "z link/c.png"]
