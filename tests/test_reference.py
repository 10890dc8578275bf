"""A second encoder beside the classifier."""

import json
import shutil

import numpy as np
import pytest
import timm
import torch
from benchmarks.open_set.__main__ import results_of, table
from benchmarks.open_set.classifiers import Trial
from benchmarks.open_set.tasks import Domain, tasks_of
from timm.models import save_for_hf

from helpers import FORMATS, TINY_BUNDLE, cpu_backend, downloaded, folder_of, page_of_text, tiny_photo
from helpers import in_process_oodgate as oodgate
from oodgate.bundle.reader import Bundle
from oodgate.bundle.writer import seal
from oodgate.engine.runtimes import export
from oodgate.engine.runtimes.openvino_cpu import OpenVinoRuntime
from oodgate.errors import ModelError
from oodgate.model.classifier import Classifier
from oodgate.model.reference import Reference
from oodgate.model.samples import relative_error, sample_pixels
from oodgate_detectors.features import Features
from oodgate_detectors.quality import auroc
from synthetic import World

VIT = "vit_tiny_patch16_224"


def encoder(folder, architecture, **options):
    torch.manual_seed(0)
    network = timm.create_model(architecture, num_classes=0, **options).eval().requires_grad_(False)
    save_for_hf(network, folder, safe_serialization=True)
    return network


@pytest.mark.slow
@pytest.mark.parametrize(
    ("architecture", "options", "side"),
    [(VIT, {"img_size": 320, "depth": 1}, 224), (VIT, {"img_size": 32, "depth": 1}, 32), ("test_convnext", {}, 160)],
)
def test_a_reference_gives_its_own_features_in_every_runtime(tmp_path, architecture, options, side):
    network = encoder(tmp_path / "encoder", architecture, **options)
    classifier = Classifier.from_bundle(Bundle.open(TINY_BUNDLE))
    classifier.backbone.reference = Reference.load(str(tmp_path / "encoder"), tmp_path / "copy")
    if options:
        network.set_input_size(img_size=side)
    pixels, config = sample_pixels(classifier.preprocessing, 2), network.pretrained_cfg
    resized = torch.nn.functional.interpolate(pixels.permute(0, 3, 1, 2) / 255, side, mode="bilinear", antialias=True)
    expected = network(
        (resized - torch.tensor(config["mean"]).view(3, 1, 1)) / torch.tensor(config["std"]).view(3, 1, 1)
    )

    runtime = cpu_backend(classifier).runtime
    assert runtime.name == "openvino"
    assert relative_error(runtime.encode(list(pixels)).reference, expected) < 1e-3
    classifier.backbone.cast(torch.float16)
    assert (
        relative_error(torch.compile(classifier.backbone, backend="eager", fullgraph=True)(pixels)[3], expected) < 0.02
    )


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_a_bundle_carries_a_local_reference_and_refuses_other_weights_for_it(tmp_path, precision):
    encoder(tmp_path / "encoder", "test_vit", img_size=64)
    images = folder_of(tmp_path / "images", map(tiny_photo, range(200)))
    fit = "fit", "--model", TINY_BUNDLE / "model", "--input-size", 64, "--images", images, "--holdout", 0.5
    options = "--reference", tmp_path / "encoder", "--only", "reference-kernel", "--precision", precision
    assert "Reference      test_vit, sha256" in oodgate(*fit, *options, "--out", tmp_path / "out").stdout
    shutil.rmtree(tmp_path / "encoder")

    fresh = folder_of(tmp_path / "fresh", [*map(tiny_photo, range(1000, 1040)), *map(page_of_text, range(5))])
    rows = list(map(json.loads, oodgate("score", "--bundle", tmp_path / "out", fresh).stdout.splitlines()))
    rejected = [row["decision"] == "reject" for row in rows]
    scores = np.array([row["ood_score"] for row in rows])
    assert (sum(rejected[:40]) <= 4, auroc(scores[:40], scores[40:]) > 90) == (True, True)
    bundle = Bundle.open(tmp_path / "out")
    assert "reference-kernel" in bundle.table.detectors["auto"].parts

    encoder(bundle.path / "reference", "test_vit", img_size=96)
    with pytest.raises(ModelError, match="does not hold for other weights"):
        Classifier.from_bundle(seal(bundle.path, bundle.manifest))


@pytest.mark.slow
def test_with_no_name_it_is_dinov2_on_a_smaller_input_and_a_named_one_is_as_it_was(tmp_path):
    name = downloaded("vit_small_patch14_dinov2.lvd142m")
    images = folder_of(tmp_path / "images", map(tiny_photo, range(60)))
    fit = "fit", "--model", TINY_BUNDLE / "model", "--input-size", 64, "--images", images, "--holdout", 0.5
    printed = oodgate(*fit, "--reference", "--false-alarm-rate", 0.2, "--out", tmp_path / "out").stdout
    assert f"Reference      {name} at 168 pixels" in printed

    classifier = Classifier.from_bundle(Bundle.open(tmp_path / "out"))
    pixels, network = sample_pixels(classifier.preprocessing, 2), timm.create_model(name, pretrained=True, img_size=168)
    resized = torch.nn.functional.interpolate(pixels.permute(0, 3, 1, 2) / 255, 168, mode="bicubic", antialias=True)
    mean, std = (torch.tensor(network.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
    runtime = cpu_backend(classifier).runtime
    assert runtime.name == "openvino"
    assert relative_error(runtime.encode(list(pixels)).reference, network((resized - mean) / std).detach()) < 1e-3
    assert Reference.load(name, tmp_path / "copy").size == (224, 224)


def test_the_open_set_benchmark_keeps_unknown_classes_out_of_training_and_scores_them(tmp_path):
    for number in range(360):
        folder_of(tmp_path / f"class {number % 6}", [b""]).joinpath("000.jpg").rename(
            tmp_path / f"class {number % 6}/{number}"
        )
    domain, world = Domain.read(tmp_path), World()
    tasks = list(tasks_of(domain, 3))
    assert len({tuple(domain.classes[task.unknown].unique().tolist()) for task in tasks}) > 1
    for task in tasks:
        assert not torch.isin(domain.classes[task.unknown], domain.classes[task.training | task.known]).any()

    rows = world.inliers(360)[[int(file.name) for file in domain.files]]
    rows = rows[[*range(360), *range(0, 360, 3), *range(128)]]  # unchanged images stand in for the changed ones
    known = domain.classes[task.training].unique()
    head = type(world.head)(world.head.weight[known], world.head.bias[known])
    results = results_of(Trial(task, "", Features(rows.pooled, rows.stage, head, rows.reference)), ["epa", "msp"], 0)
    assert results["auto with a reference"].auroc > 95
    assert results["epa"].moved < 1e-6
    assert sum("pytorch-ood" in line for line in table({"made up": [results]})) == 1


@pytest.mark.slow
def test_int8_leaves_the_reference_exact():
    classifier = Classifier.from_bundle(Bundle.open(FORMATS / "2-full/bundle"))
    pixels = sample_pixels(classifier.preprocessing, 8)
    model = export.quantise(export.export(classifier), list(pixels.numpy()), has_reference=True)
    quantised = OpenVinoRuntime(model, "int8", 8).encode(list(pixels))
    pooled, _, _, reference = classifier.backbone(pixels)
    assert relative_error(quantised.reference, reference) < 1e-4
    assert relative_error(quantised.pooled, pooled) > 1e-3
