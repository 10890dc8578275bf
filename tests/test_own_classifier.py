"""The commands, with a classifier that was really trained, set up rightly and wrongly."""

import json
import re
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import timm
import torch
from benchmarks.inputs import encoded, made_up_photo
from PIL import Image
from torch.nn import functional

from helpers import folder_of, page_of_text
from helpers import in_process_oodgate as oodgate
from oodgate.bundle.reader import Bundle

pytestmark = pytest.mark.slow
NAMES = ["red", "green", "blue"]
INPUT = "--input-size", 3, 48, 64, "--crop-pct", 1, "--crop-mode", "squash", "--interpolation", "bilinear"
SCALING = "--mean", 0, 0, 0, "--std", 1


def tinted(seed):
    pixels = np.array(made_up_photo(seed, 64, 48)) // 2
    pixels[..., seed % 3] += 100
    return pixels


def labelled(folder, seeds, names=NAMES):
    for number, name in enumerate(names):
        folder_of(folder / name, (encoded(Image.fromarray(tinted(s)), "PNG") for s in seeds if s % 3 == number))
    return folder


@pytest.fixture(scope="module")
def user(tmp_path_factory):
    root = tmp_path_factory.mktemp("user")
    torch.manual_seed(0)
    network = timm.create_model("test_resnet", num_classes=3)
    untrained = {key: tensor.clone() for key, tensor in network.state_dict().items()}
    inputs, optimiser = (
        torch.tensor(np.stack(list(map(tinted, range(90))))),
        torch.optim.Adam(network.parameters(), 3e-3),
    )
    for _ in range(60):
        batch = torch.randint(90, (24,))
        optimiser.zero_grad()
        functional.cross_entropy(network(inputs[batch].permute(0, 3, 1, 2) / 255), batch % 3).backward()
        optimiser.step()
    torch.save({"state_dict": network.state_dict(), "state_dict_ema": untrained}, root / "two.pth")
    torch.save(network.state_dict(), root / "one.pth")
    (root / "labels.txt").write_text("\n".join(NAMES))
    return SimpleNamespace(root=root, network=network.eval(), images=labelled(root / "images", range(240)))


def fit(user, out, *options, checkpoint="one.pth", images=None, ok=True):
    given = "--model", "test_resnet", "--checkpoint", user.root / checkpoint, "--images", images or user.images
    given += "--holdout", 0.5, "--duplicate-similarity", 1  # images of one tint are much alike
    result = oodgate("fit", *given, "--only", "msp", *INPUT, *options, "--out", out, ok=ok)
    assert out.exists() == ok
    return result.output


@pytest.fixture(scope="module")
def own_bundle(user):
    said = fit(user, user.root / "bundle", *SCALING, "--labels", user.root / "labels.txt", checkpoint="two.pth")
    assert "Using the weights in state_dict, " in said
    assert re.findall(r"[\d.]+% o[nf] \d+ labelled.*", said) == [
        "100.0% on 120 labelled calibration images, which are held out"
    ]
    assert "Guessed        --channel-order:" in said
    return user.root / "bundle"


def test_the_bundle_gives_the_training_loops_answers_and_says_how(user, own_bundle, tmp_path):
    files = sorted(labelled(tmp_path, range(1000, 1012)).rglob("*.jpg"))
    (tmp_path / "list.txt").write_text("\n".join(map(str, files)))
    rows = list(map(json.loads, oodgate("score", "--bundle", own_bundle, tmp_path / "list.txt").stdout.splitlines()))
    inputs = torch.tensor(np.stack([np.array(Image.open(file)) for file in files])).permute(0, 3, 1, 2) / 255
    expected = user.network(inputs).softmax(1).max(1)
    assert [row["label"] for row in rows] == [NAMES[index] for index in expected.indices]
    assert [row["confidence"] for row in rows] == pytest.approx(expected.values.tolist(), abs=1e-4)
    said = oodgate("inspect", "--bundle", own_bundle).stdout
    for fact in (
        "64x48",
        "bilinear, squash crop of 1",
        "mean 0 0 0, std 1 1 1",
        "avg pooling",
        "checkpoint's state_dict",
    ):
        assert fact in said


def test_labels_in_the_wrong_order_stop_the_fit_and_the_order_shown_mends_it(user, tmp_path):
    (tmp_path / "labels.txt").write_text("\n".join(sorted(NAMES)))
    options = *SCALING, "--labels", tmp_path / "labels.txt"
    said = fit(user, tmp_path / "out", *options, ok=False)
    (tmp_path / "labels.txt").write_text(said.partition("this order:\n")[2])
    fit(user, tmp_path / "out", *options)
    assert Bundle.open(tmp_path / "out").manifest.labels == NAMES


def test_folders_numbered_from_1_become_the_class_names(user, tmp_path):
    fit(user, tmp_path / "out", *SCALING, images=labelled(tmp_path / "images", range(150), list("123")))
    bundle = Bundle.open(tmp_path / "out")
    assert bundle.manifest.labels == ["1", "2", "3"]
    assert (bundle.table.answers.label == bundle.table.answers.predicted).all()


def test_other_wrong_set_ups_stop_with_their_cause(user, tmp_path):
    out, labels = tmp_path / "out", ("--labels", user.root / "labels.txt")
    assert "with --mean " in fit(user, out, *labels, ok=False)
    two = {"checkpoint": "two.pth", "ok": False}
    assert "no better than guessing" in fit(user, out, *labels, *SCALING, "--weights", "state_dict_ema", **two)
    assert "The model has state_dict, state_dict_ema" in fit(user, out, "--weights", "ema", **two)
    flat = labelled(tmp_path / "flat", range(150), ["x/0", "x/00", "x/000"])
    assert "choose with --weights" in fit(user, out, *labels, *SCALING, images=flat, **two)
    folder_of(shutil.copytree(user.images, tmp_path / "images") / "yoghurt", [page_of_text(0)])
    assert "No class is named 'yoghurt'" in fit(user, out, *labels, images=tmp_path / "images", ok=False)


def test_calibrating_on_strange_images_stops_until_they_are_trusted(own_bundle, tmp_path):
    images, out = labelled(tmp_path / "traffic", range(2000, 2180)), tmp_path / "new"
    calibrate = "calibrate", "--bundle", own_bundle, "--images", images, "--out", out
    clean = oodgate(*calibrate).output
    assert all(words in clean for words in ("Old threshold", "New threshold", "The old bundle rejects"))
    before = Bundle.open(out).manifest
    folder_of(images, map(page_of_text, range(20)))
    assert "review --for calibration" in oodgate(*calibrate, "--force", ok=False).output
    assert Bundle.open(out).manifest == before

    oodgate(*calibrate, "--force", "--trust-images", "--duplicate-similarity", 1)
    trusted = Bundle.open(out).manifest
    assert (trusted.promise.threshold > before.promise.threshold, trusted.samples.calibration) == (True, 200)


def test_evaluate_says_in_the_terminal_what_is_wrong(own_bundle, tmp_path):
    inliers, outliers = labelled(tmp_path / "id", range(3000, 3090)), tmp_path / "ood"
    evaluate = "evaluate", "--id", inliers, "--ood", f"blur-1={outliers}", "--bundle"
    folder_of(outliers, map(page_of_text, range(40)))
    assert "Warning" not in oodgate(*evaluate, own_bundle).stdout
    assert "Give your --ood set another name" in oodgate(*evaluate, own_bundle, "--corruptions", ok=False).output

    oodgate("calibrate", "--bundle", own_bundle, "--detector", "msp", "--out", tmp_path / "msp")
    vivid = (Image.fromarray(tinted(seed) * np.uint8([1, 0, 0])) for seed in range(4002, 4122, 3))
    folder_of(outliers, map(encoded, vivid))  # the classifier is surer than ever of these
    assert "auto does clearly better than msp" in oodgate(*evaluate, tmp_path / "msp").stdout

    folder_of(inliers / "green", [b"broken", *map(page_of_text, range(20))])
    said = oodgate(*evaluate, own_bundle, "--json", tmp_path / "out.json").stdout
    for words in (
        "The promise is broken",
        "chance explains: 'green' (",
        "left out of these figures: 1",
        "Next step: Calibrate on images like these",
    ):
        assert words in said
    by_class = json.loads((tmp_path / "out.json").read_text())["false_alarms_by_class"]
    assert [row["label"] for row in by_class if row["beyond_chance"]] == ["green"]


@pytest.mark.parametrize(
    ("trained_on", "labels", "options"),
    [
        ("bgr", True, "--channel-order bgr"),
        ("0 to 255", False, "--mean 0 --std 0.00392157"),
        ("bgr, 0 to 255", True, "--mean 0 --std 0.00392157 --channel-order bgr"),
    ],
)
def test_another_scale_or_order_of_channels_is_found_and_its_options_mend_it(
    user, tmp_path, trained_on, labels, options
):
    weights = torch.load(user.root / "one.pth")
    first = weights["conv1.0.weight"]
    weights["conv1.0.weight"] = (first.flip(1) if "bgr" in trained_on else first) / (255 if "255" in trained_on else 1)
    torch.save(weights, tmp_path / "other.pth")
    given = {"checkpoint": tmp_path / "other.pth", "images": labelled(tmp_path / "images", range(150), ["a", "b", "c"])}
    (tmp_path / "labels.txt").write_text("a\nb\nc")
    stated = [*(("--labels", tmp_path / "labels.txt") if labels else ()), *(() if "255" in trained_on else SCALING)]
    said = fit(user, tmp_path / "out", *stated, **given, ok=False)
    assert all(f"--{option.strip()}" in said for option in options.split("--")[1:]), said
    assert "Accuracy       100.0%" in fit(user, tmp_path / "out", *stated, *options.split(), **given)
    again = "fit", "--model", tmp_path / "out/model", "--images", given["images"], "--holdout", 0.5, "--only", "msp"
    assert "Accuracy       100.0%" in oodgate(*again, "--duplicate-similarity", 1, "--out", tmp_path / "again").output


def test_one_answer_for_nearly_every_image_stops_a_fit_that_has_no_labels(user, tmp_path):
    images = folder_of(
        tmp_path / "images", (encoded(Image.fromarray(tinted(seed)), "PNG") for seed in range(0, 450, 3))
    )
    assert "the class '0' to 150 of 150 images" in fit(user, tmp_path / "out", *SCALING, images=images, ok=False)
    fit(user, tmp_path / "out", *SCALING, "--trust-images", images=images)


def test_a_wrong_crop_is_found_and_the_guesses_are_named(user, tmp_path):
    def off_centre(seed):
        pixels = np.tile(tinted(seed + 1), (1, 5, 1))
        pixels[:, :120] = pixels[:, -120:] = np.tile(tinted(seed), (1, 2, 1))[:, :120]
        return encoded(Image.fromarray(pixels if seed % 2 else np.tile(tinted(seed), (1, 5, 1))), "PNG")

    for number, name in enumerate(NAMES):
        folder_of(tmp_path / "images" / name, map(off_centre, range(number, 150, 3)))
    command = "fit", "--model", "test_resnet", "--checkpoint", user.root / "one.pth", "--images", tmp_path / "images"
    command += *SCALING, "--labels", user.root / "labels.txt", "--holdout", 0.5, "--duplicate-similarity", 1
    command += "--input-size", 64, "--only", "msp", "--out", tmp_path / "out"
    assert "--crop-mode squash --crop-pct 1" in oodgate(*command, ok=False).output
    said = oodgate(*command, "--crop-mode", "squash", "--crop-pct", 1).output
    assert "Guessed        --interpolation, --channel-order:" in said
