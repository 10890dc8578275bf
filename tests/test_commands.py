import csv
import io
import json
import os
from pathlib import Path

import numpy as np
import pytest
from benchmarks.inputs import made_up_photo
from click.testing import CliRunner
from PIL import Image

from helpers import TINY_BUNDLE, folder_of, in_process_oodgate, oodgate, page_of_text, photo, same_score, tiny_photo
from oodgate.bundle.reader import Bundle
from oodgate.cli import main
from oodgate.scoring.files import predictions
from oodgate_detectors.registry import METHODS

OWN_METHODS = {name for name in METHODS if not name.startswith("reference-")}


def lines(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_a_plain_fit_holds_five_detectors_and_says_how_to_get_another(tmp_path):
    images = folder_of(tmp_path / "images", map(tiny_photo, range(140)))
    fit = "fit", "--model", TINY_BUNDLE / "model", "--input-size", 64, "--images", images, "--holdout", 0.5
    in_process_oodgate(*fit, "--out", tmp_path / "out")
    assert list(Bundle.open(tmp_path / "out").manifest.detectors) == ["auto", "doubt", "epa", "pca-fusion", "msp"]
    switch = "calibrate", "--bundle", tmp_path / "out", "--out", tmp_path / "new", "--detector"
    assert "Fit again with --detector knn, or with --all" in in_process_oodgate(*switch, "knn", ok=False).stderr
    assert "There is no detector 'kn'" in in_process_oodgate(*switch, "kn", ok=False).stderr
    assert "either" in in_process_oodgate(*fit, "--all", "--only", "knn", "--out", tmp_path / "new", ok=False).stderr


def test_a_fit_with_all_holds_every_detector(bundle):
    assert set(Bundle.open(bundle).manifest.detectors) == OWN_METHODS
    assert "at most 5% false alarms, with 95% confidence" in oodgate("inspect", "--bundle", bundle).stdout
    assert all(path.stat().st_mode & 0o044 == 0o044 for path in bundle.rglob("*"))


def test_score_agrees_with_the_server_and_names_what_it_skips(bundle, server, tmp_path):
    images = [photo(1000), page_of_text(0), photo(1001)[:2000], photo(1002)]
    folder_of(tmp_path / "images", images)
    os.mkfifo(tmp_path / "images/pipe")
    result = oodgate("score", "--bundle", bundle, "--device", "cpu", tmp_path / "images", tmp_path / "absent.jpg")
    rows = lines(result)
    for row, image in zip(rows, images, strict=False):
        reply = server.http.post("/predict", content=image).json()
        assert row.keys() == reply.keys() | {"path"}
        assert row.get("ood_score", 0) == same_score(reply.get("ood_score", 0))
        assert (row.get("decision"), row.get("error")) == (reply.get("decision"), reply.get("error"))
    assert [row["error"]["code"] for row in rows[4:]] == ["unreadable_file"] * 2
    assert "002.jpg" in result.stderr
    assert "Skipped 3 unreadable files" in result.stderr


def test_csv_cells_stay_text(bundle, tmp_path):
    names = ["=1+1", "@cmd", "007", 'café, "new"\nline', os.fsdecode(b"latin\xe9")]
    for name in names:
        (tmp_path / name).write_bytes(photo(1000))
    sheet = oodgate("score", "--csv", "--bundle", bundle, *names, "absent", cwd=tmp_path).stdout
    rows = list(csv.DictReader(io.StringIO(sheet.removeprefix("\ufeff"))))
    assert [row["path"] for row in rows] == ["'=1+1", "'@cmd", "'007", names[3], "latin\\udce9", "absent"]
    assert np.isfinite(float(rows[0]["ood_score"]))
    assert rows[-1]["error"] == "unreadable_file"


def test_calibrate_switches_detector_and_leaves_out_fit_images_and_copies(bundle, tmp_path):
    images = folder_of(tmp_path / "images", [*map(photo, range(2000, 2100)), photo(2000)])
    arguments = "calibrate", "--bundle", bundle, "--images", images, "--detector", "knn", "--false-alarm-rate", 0.1
    in_process_oodgate(*arguments, "--out", tmp_path / "first")
    old, new = Bundle.open(bundle).manifest, Bundle.open(tmp_path / "first").manifest
    assert (new.detector, new.promise.false_alarm_rate, new.detectors) == ("knn", 0.1, old.detectors)
    assert 90 < new.samples.calibration <= 100

    folder_of(images / "seen", map(photo, range(360)))
    in_process_oodgate(*arguments, "--out", tmp_path / "second")
    assert (
        Bundle.open(tmp_path / "second").manifest.samples.calibration <= new.samples.calibration + 360 - old.samples.fit
    )


def test_a_detector_no_better_than_chance_is_refused(data, small_model, tmp_path, tmp_path_factory):
    flowers = folder_of(
        tmp_path_factory.mktemp("flowers"), map(Path.read_bytes, sorted(data.glob("flowers5/train/*/*")))
    )
    images = "--images", flowers, "--calibration", data / "imagenet/test", "--input-size", 160
    result = in_process_oodgate(
        "fit", "--model", small_model, *images, "--detector", "bats", "--out", tmp_path / "out", ok=False
    )
    assert "bats is no better than chance" in result.stderr
    assert "Better detectors: " in result.stderr
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "--calibration DIR or --holdout"),
        (["--holdout", 0.1], "at least 59 distinct calibration images, and there are 36"),
        (["--holdout", 0.5, "--option", "dims=3"], "unknown field `dims`"),
        (["--holdout", 0.5, "--detector", "odin"], "cannot serve"),
        (["--holdout", 0.5, "--precision", "int8", "--device", "cuda"], "CPU only"),
    ],
)
def test_fit_refuses_before_loading_the_model(fit_folder, tmp_path, options, message):
    arguments = "fit", "--model", "nonesuch", "--images", fit_folder, "--out", tmp_path / "out", *options
    result = CliRunner().invoke(main, list(map(str, arguments)))
    assert result.exit_code != 0
    assert message in result.stderr


def test_an_int8_bundle_keeps_its_promise_and_sends_no_telemetry(small_model, fit_folder, tmp_path):
    fresh = folder_of(tmp_path / "fresh", [*map(photo, range(3000, 3200)), *map(page_of_text, range(20))])
    # OpenVINO's telemetry leaves its client id in the home folder, and keeps quiet by itself in CI.
    (home := tmp_path / "home").mkdir()
    env = {name: value for name, value in os.environ.items() if name != "CI"}
    env |= {"HOME": str(home), "HF_HOME": os.environ.get("HF_HOME", os.path.expanduser("~/.cache/huggingface"))}  # noqa: PTH111
    options = (
        "--holdout",
        0.5,
        "--input-size",
        128,
        "--precision",
        "int8",
        "--outliers",
        folder_of(tmp_path / "o", map(page_of_text, range(50, 70))),
    )
    oodgate("fit", "--model", small_model, "--images", fit_folder, *options, "--out", tmp_path / "int8", env=env)
    rejected = [
        row["decision"] == "reject" for row in lines(oodgate("score", "--bundle", tmp_path / "int8", fresh, env=env))
    ]
    assert np.mean(rejected[:200]) < 0.08
    assert all(rejected[200:])
    assert (tmp_path / "int8/int8.bin").stat().st_size < (tmp_path / "int8/model/model.safetensors").stat().st_size / 3
    assert not (home / "intel").exists()


def test_evaluate_and_its_report(bundle, server, tmp_path, page):
    images, inliers = list(map(photo, range(4000, 4030))), tmp_path / "id"
    names = Bundle.open(bundle).manifest.label_ids
    for index, image in enumerate(images):  # two in three are labelled as the model sees them
        predicted = server.http.post("/predict", content=image).json()["class_index"]
        folder_of(inliers / names[predicted - (index % 3 == 0)] / str(index), [image])
    outliers = folder_of(tmp_path / "ood", map(page_of_text, range(10)))
    (outliers / "day 2").mkdir()
    (outliers / "day 2/<img src=x onerror=alert(1)>.jpg").write_bytes(photo(1))
    (outliers / "<i>cut.jpg").write_bytes(photo(1)[:999])
    outputs = "--json", tmp_path / "out.json", "--report", tmp_path / "report.html"
    in_process_oodgate(
        "evaluate",
        "--bundle",
        bundle,
        "--id",
        inliers,
        "--ood",
        f"<b>text={outliers}",
        "--corruptions",
        "--odin",
        *outputs,
    )
    figures = json.loads((tmp_path / "out.json").read_text())
    assert set(figures["detectors"]) == {*OWN_METHODS, "odin"}
    auto = figures["detectors"]["auto"]
    assert auto["<b>text"]["auroc_ci"][0] < auto["<b>text"]["auroc"] > 90
    assert auto["<b>text"]["caught"] == pytest.approx(100 * 10 / 11, abs=0.01)
    assert auto["blur-5"]["auroc"] >= auto["blur-1"]["auroc"]
    changes = {name: after["deviations_moved"] for name, after in figures["harmless_changes"].items()}
    assert changes["unchanged"] == 0 < changes["jpeg-75"] < 3 > changes["thumbnail"] > 0
    assert (len(auto), figures["accuracy"]) == (11, pytest.approx(200 / 3))

    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((tmp_path / "report.html").as_uri())
    assert page.get_by_role("heading", name="<b>text").is_visible()
    assert page.get_by_text("day 2/<img src=x onerror=alert(1)>.jpg").is_visible()
    assert "truncated" in page.get_by_role("listitem").filter(has_text="ood/<i>cut.jpg").inner_text()
    assert page.locator("table").first.get_by_role("row").filter(has_text="serving").inner_text().split()[1] == "auto"
    page.set_viewport_size({"width": 340, "height": 640})
    assert page.evaluate("[...document.querySelectorAll('html, .scroll')].every(e => e.scrollWidth <= e.clientWidth)")
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert page.get_by_role("img", name="ROC curves").count() == 11
    assert all(url.startswith(("file:", "data:")) for url in requests)


def test_a_bundle_fitted_with_a_bit_depth_reads_12_bit_files_as_their_twins(tmp_path):
    def saved(folder, seed, white):
        grey = np.asarray(made_up_photo(seed, 70, 70).convert("L"))
        (tmp_path / folder).mkdir(exist_ok=True)
        samples = np.round(grey / 255 * white).astype(np.min_scalar_type(white))
        Image.fromarray(samples).save(tmp_path / folder / f"{seed}-{white}.png")

    for seed in range(50):
        saved("fit", seed, 4095)
    saved("twins", 99, 4095)
    saved("twins", 99, 255)
    fit = ["fit", "--model", TINY_BUNDLE / "model", "--input-size", 64, "--images", tmp_path / "fit", "--holdout", 0.5]
    fit += ["--false-alarm-rate", 0.2, "--detector", "knn", "--only", "knn", "--out", tmp_path / "out"]
    refused = CliRunner().invoke(main, list(map(str, fit)))
    assert (refused.exit_code, "--bit-depth" in refused.stderr) == (1, True)
    assert "12-bit data" in CliRunner().invoke(main, [*map(str, fit), "--bit-depth", "12"]).stdout
    deep, plain = predictions([tmp_path / "twins"], bundle=tmp_path / "out", device="cpu")
    assert deep["ood_score"] == pytest.approx(plain["ood_score"], abs=1e-5)
