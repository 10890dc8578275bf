import pytest
import torch
from PIL import Image, ImageEnhance

from helpers import cpu_backend
from oodgate.model.classifier import Classifier
from oodgate.offline import split
from oodgate.offline.duplicates import SKETCH_WIDTH, Fingerprints
from oodgate.offline.extraction import extract
from oodgate.offline.files import folder_labels, image_files
from oodgate.offline.progress import ProgressRunner
from oodgate.settings import DUPLICATE_SIMILARITY


def test_bursts_stay_on_one_side_and_count_once(data, small_model, tmp_path):
    for number, path in enumerate(image_files(data / "imagenet/test")[:130]):
        with Image.open(path) as image:
            for frame, shift in enumerate([0, 4, 8]):
                moved = image.crop((shift, shift // 2, image.width - 8 + shift, image.height - 4 + shift // 2))
                ImageEnhance.Brightness(moved).enhance(1 + shift / 100).save(tmp_path / f"{number}-{frame}.jpg")
    with ProgressRunner(cpu_backend(Classifier.load(small_model))) as runner:
        images = extract(runner, image_files(tmp_path), "")
    sides = split.with_holdout(images, 0.5, set(), DUPLICATE_SIMILARITY, 0.05)
    fit, held_out = (
        [images.paths[i].name.split("-")[0] for i in rows] for rows in (sides.fit_rows, sides.calibration.distinct_rows)
    )
    assert len(sides.calibration.rows) == 3 * 130 - len(fit)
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
    assert folder_labels(root, files, ["tea cup", "café au lait"], []) == [1, -1, 0, -1]
