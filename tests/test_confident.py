"""The promise on errors, through every way in."""

import csv
import io
import json
import re
import shutil
import subprocess

import numpy as np
import pytest
import tritonclient.http as triton
from benchmarks.servers import OODGATE, Oodgate, wait_for
from msgspec.structs import replace
from playwright.sync_api import expect

from helpers import FORMATS, TINY_BUNDLE, error_of, folder_of, page_of_text, tiny_photo
from helpers import in_process_oodgate as oodgate
from oodgate import evaluate
from oodgate.bundle.reader import Bundle
from oodgate.bundle.writer import seal
from oodgate_client import Client
from teaching import TINTS, by_tint, hazy, saved

pytestmark = pytest.mark.slow
BUNDLE = FORMATS / "2-full/bundle"  # its classifier is wrong on a third of the images, and it promises 10%
NAMES, SEEDS = ["red", "green", "blue"], range(2000, 2300)


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("confident")
    for number, name in enumerate(NAMES):
        folder_of(root / "id" / name, (tiny_photo(seed) for seed in SEEDS if seed % 3 == number))
    folder_of(root / "ood", map(page_of_text, range(40)))
    return root


@pytest.fixture(scope="module")
def promising(folders):
    keeping = "--capture-dir", folders / "rejected", "--capture-rate", 1, "--sample-dir", folders / "sample"
    with Oodgate("--bundle", BUNDLE, *keeping, "--sample-rate", 0.5) as running:
        yield running


def test_confident_answers_keep_the_promise_where_accepted_ones_would_not(promising):
    before = promising.metric("oodgate_confident_total")
    with Client(promising.url) as client:
        replies = client.predict_many(map(tiny_photo, SEEDS))
        assert promising.metric("oodgate_confident_total") - before == sum(reply.confident for reply in replies)
        looser = client.predict_many(map(tiny_photo, SEEDS), error_rate=0.2)
        stricter_gate = client.predict_many(map(tiny_photo, SEEDS), false_alarm_rate=0.9)
    wrong = np.array([reply.class_index != seed % 3 for reply, seed in zip(replies, SEEDS, strict=True)])
    accepted, confident = np.array([(reply.accepted, reply.confident) for reply in replies]).T
    assert wrong[confident].mean() <= 0.12 < 0.22 < wrong[accepted].mean()
    assert confident.mean() == pytest.approx(promising.metric("oodgate_expected_confident_share"), abs=0.1)
    assert sum(reply.confident for reply in looser) > confident.sum() > 100
    assert ({reply.error_rate for reply in replies}, {reply.error_rate for reply in looser}) == ({0.1}, {0.2})
    assert all(reply.accepted for reply in replies + looser + stricter_gate if reply.confident)


def test_a_rate_that_cannot_be_kept_or_is_misspelt_is_refused(promising, app):
    refused = promising.http.post("/predict?error_rate=0.001", content=tiny_photo(1))
    assert error_of(refused) == (422, "too_few_calibration_images")
    assert "The lowest that they support is" in refused.text
    misspelt = promising.http.post("/predict", files={"file": tiny_photo(1)}, data={"errorRate": "0.1"})
    assert error_of(misspelt) == (422, "invalid_parameter")
    assert "confident" not in app.post("/predict/batch", files={"file": tiny_photo(1)}).json()["results"][0]


def test_kserve_score_and_the_page_agree_with_predict(promising, tmp_path, page):
    images = [*map(tiny_photo, SEEDS[:12]), page_of_text(0)]
    expected = [promising.http.post("/predict", content=image).json()["confident"] for image in images]
    assert set(expected[:12]) == {True, False}
    with triton.InferenceServerClient(f"127.0.0.1:{promising.port}") as client:
        tensor = triton.InferInput("image", [13], "BYTES").set_data_from_numpy(np.array(images, object))
        assert client.infer("oodgate", [tensor]).as_numpy("confident").tolist() == expected
        assert client.infer("oodgate", [tensor], parameters={"error_rate": 0.2}).as_numpy("error_rate")[0] == 0.2
        assert {"name": "confident", "datatype": "BOOL", "shape": [-1]} in client.get_model_metadata("oodgate")[
            "outputs"
        ]
    sheet = subprocess.check_output(
        [*OODGATE, "score", "--csv", "--bundle", BUNDLE, folder_of(tmp_path, images)], text=True
    )
    assert [row["confident"] for row in csv.DictReader(io.StringIO(sheet))] == list(map(str, expected))

    page.goto(promising.url)
    page.set_input_files("#picker", [tmp_path / f"{expected.index(kind):03}.jpg" for kind in (True, False)])
    expect(page.locator(".errors")).to_contain_text(["Confident: at most 10%", "Not confident"])


def test_the_sample_is_fair_apart_and_traceable_and_its_folder_comes_back(promising, folders):
    def saved(name):
        return [json.loads(path.read_text()) for path in (folders / name).glob("*.json")]

    for name in "sample", "rejected":
        shutil.move(folders / name, folders / f"old-{name}")
    for number in range(200):
        image = page_of_text(number) if number % 4 == 3 else tiny_photo(7)
        promising.http.post("/predict", content=image, headers={"X-Request-ID": f"call {number}"})
    wait_for(lambda: any(reply["request_id"] == "call 199" for reply in saved("rejected")))
    sample = [reply for reply in saved("sample") if reply["request_id"].startswith("call")]
    assert 65 < len(sample) < 135
    assert 0.1 < np.mean([reply["decision"] == "reject" for reply in sample]) < 0.42
    assert {reply["decision"] for reply in saved("rejected")} == {"reject"}


def test_calibrate_keeps_changes_or_withdraws_the_promise_and_never_leaves_a_stale_one(folders, tmp_path):
    def calibrate(*options, bundle=BUNDLE, ok=True):
        said = oodgate("calibrate", "--bundle", bundle, "--out", tmp_path / "out", "--force", *options, ok=ok).output
        return Bundle.open(tmp_path / "out").manifest.error_rate if ok else said

    assert calibrate("--images", folders / "id") == 0.1
    assert calibrate("--error-rate", 0.2) == 0.2
    assert "more labelled images would do" in calibrate("--error-rate", 0.04, ok=False)
    assert "needs labels" in calibrate("--images", folders / "id/red", ok=False)
    assert calibrate("--error-rate", "none") is None
    assert "needs labelled calibration images" in calibrate("--error-rate", 0.4, bundle=FORMATS / "1/bundle", ok=False)
    assert calibrate("--images", folders / "id", "--error-rate", 0.45, bundle=TINY_BUNDLE) == 0.45
    assert '"confident": true' in oodgate("score", "--bundle", tmp_path / "out", folders / "id/red").stdout


def test_evaluate_gives_the_total_error_at_a_share_of_unknown_classes(folders, tmp_path, page):
    sets = "--id", folders / "id", "--ood", f"like the known={folders / 'id/red'}", "--unknown-share", 0.2
    oodgate("evaluate", "--bundle", BUNDLE, *sets, "--json", tmp_path / "out.json", "--report", tmp_path / "out.html")
    rows = list(map(json.loads, oodgate("score", "--bundle", BUNDLE, folders / "id").stdout.splitlines()))
    red = [row for row in rows if "/red/" in row["path"]]
    weighed = [(0.8 / len(rows), f"/{row['label']}/" not in row["path"]) for row in rows if row["confident"]]
    weighed += [(0.2 / len(red), True) for row in red if row["confident"]]
    weights, wrong = zip(*weighed, strict=True)
    figures = json.loads((tmp_path / "out.json").read_text())["errors"]["confident"]
    assert figures["total_wrong"] == pytest.approx(100 * np.average(wrong, weights=weights), abs=0.01)
    page.goto((tmp_path / "out.html").as_uri())
    assert page.get_by_role("img", name="Error against coverage").is_visible()


def test_compare_fails_only_a_bundle_that_is_worse_beyond_chance(folders, tmp_path, page):
    def compare(old, new, *options, ok):
        return oodgate("compare", old, new, "--id", folders / "id", "--ood", f"text={folders / 'ood'}", *options, ok=ok)

    assert "0 decisions and 0 classes change" in compare(BUNDLE, BUNDLE, ok=True).stdout
    for name, change in ("jumpy", ("--false-alarm-rate", 0.3)), ("blind", ("--detector", "pca-react")):
        oodgate("calibrate", "--bundle", TINY_BUNDLE, *change, "--out", tmp_path / name)
    assert "at: Caught: text, AUROC: text" in compare(TINY_BUNDLE, tmp_path / "blind", ok=False).stdout
    assert "better" in compare(tmp_path / "blind", TINY_BUNDLE, ok=True).stdout

    outputs = "--json", tmp_path / "out.json", "--report", tmp_path / "out.html"
    assert compare(TINY_BUNDLE, tmp_path / "jumpy", *outputs, ok=False).exit_code == 1
    figures = json.loads((tmp_path / "out.json").read_text())
    changes, (alarms, accuracy, *_) = figures["changes"]["in-distribution"], figures["measures"]
    assert (figures["worse_at"], accuracy["old"]) == (["False alarms"], accuracy["new"])
    assert len(changes) == round((alarms["new"] - alarms["old"]) * len(SEEDS) / 100)
    page.goto((tmp_path / "out.html").as_uri())
    assert page.get_by_text(changes[0]["path"]).is_visible()
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")


def test_compare_fails_a_lower_catch_or_a_lost_promise_and_says_the_trade(teachable, tmp_path):
    fog = saved(tmp_path / "fog", {f"{TINTS[seed % 3]}/{seed}.jpg": hazy(seed) for seed in range(3000, 3060)})
    unknown = folder_of(tmp_path / "unknown", map(hazy, range(4000, 4080)))
    oodgate("calibrate", "--bundle", teachable, "--false-alarm-rate", 0.4, "--out", tmp_path / "jumpy")
    oodgate("calibrate", "--bundle", teachable, "--error-rate", "none", "--out", tmp_path / "silent")

    def compare(old, new, *options, ok):
        return oodgate("compare", old, new, "--id", fog, "--ood", f"haze={unknown}", *options, ok=ok).stdout

    said = compare(tmp_path / "jumpy", teachable, ok=False)  # though the old one breaks its promise on these images
    assert said.endswith("live is worse at: Caught: haze.\n")
    assert re.search(r"Against jumpy, live catches .* and is wrong on [\d.]+% of those that it accepts in place", said)
    assert "meets your 1" in compare(tmp_path / "jumpy", teachable, "--min-caught", 1, ok=True)
    assert "under your 99" in compare(teachable, teachable, "--min-caught", 99, ok=False)
    assert "worse at: Promise on errors" in compare(teachable, tmp_path / "silent", ok=False)

    renamed = Bundle.open(shutil.copytree(teachable, tmp_path / "renamed"))
    seal(renamed.path, replace(renamed.manifest, labels=["red", "green", "navy"], label_ids=list(TINTS)))
    assert "Classes added: 'navy'.\nClasses removed: 'blue'." in compare(teachable, renamed.path, ok=True)


def test_evaluate_leads_with_the_catch_and_names_one_next_step(teachable, week, tmp_path):
    sets = {
        "id": by_tint(tmp_path / "id", range(3000, 3100)),
        "ood": {"haze": folder_of(tmp_path / "ood", map(hazy, range(80)))},
    }
    before, after = (evaluate(bundle, **sets) for bundle in (teachable, week.taught))
    assert str(before).startswith(f"Caught: {before.caught['haze'].value:.1f}% (")
    assert len(str(before).splitlines()) < 25
    rates = {row["promised"]: row["caught"] for row in before.figures["by_promised_rate"]}
    assert list(rates) == [2, 5, 10, 20]  # 1% would need 299 calibration images
    assert rates[5] == pytest.approx(before.caught["haze"].value)
    assert "Teach it" in before.figures["next_step"]
    assert "--reference" in after.figures["next_step"]
    assert after.figures["alert"]["share_noticed"] < before.figures["alert"]["share_noticed"] < 100
