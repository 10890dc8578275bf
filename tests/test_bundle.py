import json
import shutil
import signal
import subprocess
from pathlib import Path

import msgspec
import pytest
import torch
from benchmarks.inputs import encoded, made_up_photo
from benchmarks.servers import OODGATE, wait_for

from helpers import FORMATS, TINY_BUNDLE, folder_of, oodgate
from oodgate import calibrate
from oodgate.bundle.manifest import FORMAT
from oodgate.bundle.reader import Bundle
from oodgate.bundle.writer import check_destination, seal
from oodgate.engine.backends import Needs
from oodgate.engine.devices import CPU
from oodgate.engine.selection import checked_engine
from oodgate.engine.stored_detectors import load_detectors
from oodgate.errors import BundleError, ModelError, OodgateError
from oodgate.imaging.decode import decode
from oodgate.model.classifier import Classifier
from oodgate.predictions.judge import Judge
from oodgate.scoring.files import predictions
from oodgate_detectors.features import Features


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(FORMATS / "1/bundle", tmp_path / "bundle")


def edit_manifest(folder, **changes):
    (folder / "manifest.json").write_text(json.dumps(json.loads((folder / "manifest.json").read_text()) | changes))


@pytest.mark.parametrize("folder", sorted(FORMATS.iterdir()), ids=lambda folder: folder.name)
def test_a_bundle_of_each_format_opens_whole_and_scores_as_it_did(folder):
    """Never write these bundles again: they stand for the ones that users hold."""
    bundle, expected = Bundle.open(folder / "bundle"), json.loads((folder / "scores.json").read_text())
    backend = checked_engine(bundle, Needs(device=CPU)).backend
    row = backend.runtime.encode(
        [torch.tensor(decode((folder / "image.png").read_bytes(), bundle.manifest.preprocessing))]
    )
    features = Features(row.pooled, row.stage, backend.classifier.backbone.head, row.reference)
    scores = {name: detector.score(features).item() for name, detector in load_detectors(bundle).items()}
    assert scores == pytest.approx(expected, rel=1e-3, abs=1e-3)
    assert Judge(bundle).threshold.value == bundle.manifest.promise.threshold
    assert bundle.table.detectors.keys() == scores.keys()
    assert {len(own.probes) for own in bundle.table.detectors.values()} == {4}


def test_format_1_keeps_its_id_and_threshold_and_says_what_it_lacks(tmp_path):
    old = Bundle.open(FORMATS / "1/bundle")
    assert old.manifest.id == "5acc3cfef3dd5c52"
    assert Judge(old).threshold.value == 1.2502162456512453
    saved = calibrate(bundle=old.path, out=tmp_path / "new")
    new = Bundle.open(tmp_path / "new")
    assert (new.manifest.format_version, new.manifest.promise) == (FORMAT, old.manifest.promise)
    assert "Calibrate it again" in saved.description["Accuracy"]


def test_each_calibration_image_has_a_row_and_copies_count_once(tmp_path):
    images = [encoded(made_up_photo(seed, 70, 70)) for seed in range(5000, 5070)]
    for name, some in ("blue", images[:30]), ("red", images[30:]), ("", images[:5]):
        folder_of(tmp_path / "images" / name, some)
    options = {"false_alarm_rate": 0.1, "device": "cpu", "duplicate_similarity": 1}
    calibrate(bundle=TINY_BUNDLE, images=tmp_path / "images", out=tmp_path / "new", **options)
    bundle = Bundle.open(tmp_path / "new")
    rows, groups = bundle.table.answers, bundle.table.groups
    replies = list(predictions([tmp_path / "images"], bundle=bundle.path, device="cpu"))
    assert rows.label.tolist() == [-1] * 5 + [2] * 30 + [0] * 40
    assert groups[5:10].tolist() == groups[:5].tolist()
    assert bundle.manifest.samples.calibration == len(set(groups)) == 70
    assert rows.predicted.tolist() == [reply["class_index"] for reply in replies]
    assert rows.confidence == pytest.approx([reply["confidence"] for reply in replies], abs=1e-4)
    assert bundle.table.detectors["auto"].scores == pytest.approx([reply["ood_score"] for reply in replies], abs=1e-3)


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda folder: edit_manifest(folder, format_version=99), "format 99, newer"),
        (lambda folder: edit_manifest(folder, detector="msp"), "were edited"),
        (lambda folder: (folder / "manifest.json").write_text("{"), "manifest.json is corrupt"),
        (lambda folder: (folder / "detectors.safetensors").write_bytes(b"x"), "detectors.safetensors is corrupt"),
        (lambda folder: (folder / "model/model.safetensors").unlink(), "No such file"),
    ],
)
def test_a_damaged_bundle_is_refused_with_the_reason(copy, damage, reason):
    damage(copy)
    with pytest.raises(BundleError, match=reason):
        Bundle.open(copy)


def test_other_weights_are_refused(copy):
    manifest = Bundle.open(copy).manifest
    other = msgspec.structs.replace(manifest, model=msgspec.structs.replace(manifest.model, weights_sha256="0" * 64))
    with pytest.raises(ModelError, match="does not hold for other weights"):
        Classifier.from_bundle(seal(copy, other))


def test_nothing_is_overwritten_without_force_and_never_the_users_own_files(copy):
    with pytest.raises(BundleError, match="--force"):
        check_destination(copy, force=False)
    check_destination(copy, force=True)
    (copy / "model/notes.txt").touch()
    with pytest.raises(BundleError, match="no part of a bundle"):
        check_destination(copy, force=True)


@pytest.mark.parametrize(
    "files",
    [
        ["model/config.json", "model/model.safetensors"],
        ["manifest.json", "model/config.json"],
        ["int8.bin"],
        ["empty/"],
    ],
)
def test_a_folder_with_no_real_manifest_is_never_replaced(tmp_path, files):
    for name in files:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).mkdir() if name.endswith("/") else (tmp_path / name).write_text('{"files": {}}')
    with pytest.raises(BundleError, match="is not a bundle"):
        check_destination(tmp_path, force=True)


def test_a_mount_point_takes_a_bundle_and_a_failed_swap_is_undone(tmp_path, monkeypatch):
    """A mount point cannot be renamed, nothing can be renamed into it, and it may hold lost+found."""
    out, real_rename, failing = tmp_path / "mount", Path.rename, []
    (out / "lost+found").mkdir(parents=True)

    def rename(source, target):
        if not (out in source.parents and out in target.parents) or source.parts[-2:] in failing:
            raise OSError("Invalid cross-device link")
        return real_rename(source, target)

    def write(rate):
        calibrate(bundle=TINY_BUNDLE, false_alarm_rate=rate, out=out, force=True)

    monkeypatch.setattr(Path, "rename", rename)
    write(0.1)
    write(0.2)
    failing.append(("draft", "manifest.json"))
    with pytest.raises(OodgateError, match="cross-device"):
        write(0.3)
    assert Bundle.open(out).manifest.promise.false_alarm_rate == 0.2
    assert (out / "lost+found").exists()


def test_an_interrupted_fit_leaves_the_old_bundle_and_nothing_else(copy, small_model, fit_folder):
    before = Bundle.open(copy).manifest.id
    arguments = "fit", "--model", small_model, "--images", fit_folder, "--holdout", "0.5", "--out", copy, "--force"
    with subprocess.Popen([*OODGATE, *arguments], stderr=subprocess.DEVNULL) as fit:
        wait_for(lambda: list(copy.glob(".*")))
        fit.send_signal(signal.SIGTERM)
    assert fit.returncode != 0
    assert (list(copy.parent.iterdir()), list(copy.glob(".*"))) == ([copy], [])
    assert json.loads(oodgate("inspect", "--bundle", copy, "--json").stdout)["bundle"] == before
