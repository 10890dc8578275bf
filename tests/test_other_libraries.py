"""Classifiers that torchvision, transformers and ONNX exporters really wrote, held against their own answers."""

import shutil

import numpy as np
import peft
import pytest
import timm
import torch
import transformers
from benchmarks.inputs import encoded, made_up_photo
from torch import nn
from torchvision import models, transforms

from helpers import FORMATS, TINY_BUNDLE, cpu_backend, tiny_photo
from oodgate import Gate, OodgateError, evaluate, fit
from oodgate.engine.runtimes.base import Encoded
from oodgate.imaging.decode import decode
from oodgate.model.classifier import Classifier
from teaching import by_tint, saved

pytestmark = pytest.mark.slow
PHOTOS, LARGER = ([made_up_photo(seed, *size) for seed in range(3)] for size in ((64, 64), (160, 120)))
SQUASHED = {"input_size": 64, "crop_mode": "squash", "crop_pct": 1, "interpolation": "bilinear", "mean": 0, "std": 1}
INPUTS = torch.stack(list(map(transforms.ToTensor(), PHOTOS)))
NAMES = {0: "red", 1: "green", 2: "blue"}


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def lively(network, inputs=INPUTS):
    """Fresh weights can give every image the same answer, which any mistake would match."""
    with torch.no_grad():
        for module in network.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.momentum = 1
            if isinstance(module, nn.Linear):
                module.weight.normal_(std=module.in_features**-0.5)
        network.train()(inputs)
    return network.eval().requires_grad_(False)


def assert_gives(classifier, expected, photos=PHOTOS, *, compiled=False):
    pixels = [torch.tensor(decode(encoded(photo, "PNG"), classifier.preprocessing)) for photo in photos]
    features = Encoded.of(*classifier.backbone(torch.stack(pixels)))
    if compiled:
        runtime = cpu_backend(classifier).runtime
        assert runtime.name == "openvino"
        features = runtime.encode(pixels)
    logits, expected = classifier.backbone.head(features.pooled).log_softmax(1), expected.log_softmax(1)
    allowed = 0.01 if photos is PHOTOS else 0.15  # two resizes differ by a level here and there
    assert (logits - expected).abs().max() < allowed * (expected - expected.mean(0)).abs().max()
    assert features.stage.shape[1] > 0


def reopened(classifier, folder):
    classifier.save_weights(folder)
    again = Classifier.load(str(folder / "model"))
    assert (again.preprocessing, again.names.labels) == (classifier.preprocessing, classifier.names.labels)
    assert (again.record.weights_sha256, again.record.guessed) == (classifier.record.weights_sha256, ())
    return again


@pytest.mark.parametrize(
    ("name", "place", "head"),
    [
        ("efficientnet_b0", "classifier.1", lambda: nn.Linear(1280, 3)),
        ("mobilenet_v2", "classifier", lambda: nn.Sequential(nn.Linear(1280, 16), nn.ReLU(), nn.Linear(16, 3))),
        ("mobilenet_v3_small", "classifier.3", lambda: nn.Linear(1024, 3)),
        ("mobilenet_v3_small", "classifier", lambda: nn.Linear(576, 3)),
        ("convnext_tiny", "classifier.2", lambda: nn.Linear(768, 3)),
        ("mnasnet0_5", "classifier.1", lambda: nn.Linear(1280, 3)),
        ("vit_b_32", "heads", lambda: nn.Linear(768, 3)),
    ],
)
def test_torchvision(tmp_path, name, place, head):
    network = models.get_model(name, **({"image_size": 64} if name.startswith("vit") else {}))
    network.set_submodule(place, head())
    torch.save({"model": nn.DataParallel(lively(network)).state_dict()}, tmp_path / "best.pth")
    classifier = Classifier.load(name, tmp_path / "best.pth", **SQUASHED)
    assert_gives(reopened(classifier, tmp_path), network(INPUTS), compiled=name == "mobilenet_v2")


def test_where_timm_has_the_same_name_the_weights_decide(tmp_path):
    network = lively(timm.create_model("efficientnet_b0", num_classes=3))
    torch.save(network.state_dict(), tmp_path / "best.pth")
    assert_gives(Classifier.load("efficientnet_b0", tmp_path / "best.pth", **SQUASHED), network(INPUTS))


def test_blocks_that_were_compiled_one_by_one(tmp_path):
    network = lively(timm.create_model("test_resnet", num_classes=3))
    expected = network(INPUTS)
    network.layer2, network.layer3[0] = torch.compile(network.layer2), torch.compile(network.layer3[0])
    torch.save(network.state_dict(), tmp_path / "best.pth")
    assert_gives(Classifier.load("test_resnet", tmp_path / "best.pth", **SQUASHED), expected)


def small_transformers():
    vit = {"hidden_size": 32, "num_hidden_layers": 4, "num_attention_heads": 2, "intermediate_size": 64}
    vit |= {"image_size": 64, "patch_size": 16, "id2label": NAMES}
    convnext = transformers.ConvNextConfig(hidden_sizes=[8, 16, 24, 32], depths=[1] * 4, id2label=NAMES)
    square = {"height": 64, "width": 64}
    return {
        "vit": (transformers.ViTConfig(**vit), transformers.ViTImageProcessor(size=square)),
        "convnext": (convnext, transformers.ConvNextImageProcessor(size={"shortest_edge": 64}, crop_pct=0.8)),
        "dinov2": (
            transformers.Dinov2Config(**vit),
            transformers.BitImageProcessor(size={"shortest_edge": 73}, crop_size=square),
        ),
        "bgr": (convnext, transformers.MobileViTImageProcessor(size={"shortest_edge": 72}, crop_size=square)),
    }


@pytest.mark.parametrize("kind", small_transformers())
def test_transformers(tmp_path, kind):
    config, processor = small_transformers()[kind]
    network = lively(transformers.AutoModelForImageClassification.from_config(config))
    for part in network, processor:
        part.save_pretrained(tmp_path / "saved")
    classifier = Classifier.load(str(tmp_path / "saved"))
    assert (classifier.names.labels, classifier.record.guessed) == (list(NAMES.values()), ())
    expected = network(**processor(LARGER, return_tensors="pt")).logits
    assert_gives(reopened(classifier, tmp_path), expected, LARGER, compiled=kind == "vit")


def test_a_timm_model_inside_transformers(tmp_path):
    timm.models.save_for_hf(
        lively(timm.create_model("test_resnet", num_classes=3)), tmp_path / "timm", safe_serialization=True
    )
    network = transformers.AutoModelForImageClassification.from_pretrained(tmp_path / "timm", id2label=NAMES)
    processor = transformers.AutoImageProcessor.from_pretrained(tmp_path / "timm")
    for part in network.eval(), processor:
        part.save_pretrained(tmp_path)
    classifier = Classifier.load(str(tmp_path))
    assert (classifier.names.labels, classifier.record.name) == (list(NAMES.values()), "test_resnet")
    assert_gives(classifier, network(**processor(LARGER, return_tensors="pt")).logits.detach(), LARGER)


def test_an_adapter_and_fastais_head_are_told_the_line_that_mends_them(tmp_path):
    network = transformers.AutoModelForImageClassification.from_config(small_transformers()["vit"][0])
    adapted = peft.get_peft_model(network, peft.LoraConfig(target_modules="all-linear"))
    adapted.save_pretrained(tmp_path / "adapter")
    torch.save(adapted.state_dict(), tmp_path / "adapted.pth")
    for source in (str(tmp_path / "adapter"), None), ("test_vit", tmp_path / "adapted.pth"):
        with pytest.raises(OodgateError, match="merge_and_unload"):
            Classifier.load(*source)

    stages = [[nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 8, bias=False), nn.ReLU()] for _ in range(2)]
    head = nn.Sequential(nn.Identity(), nn.Flatten(), *stages[0], *stages[1][:-1])  # the places of fastai's create_head
    torch.save({"model": nn.Sequential(nn.Conv2d(3, 4, 1), head).state_dict()}, tmp_path / "fastai.pth")
    with pytest.raises(OodgateError, match=r"torch.onnx.export\(learn.model"):
        Classifier.load("resnet18", tmp_path / "fastai.pth")


class AsKerasHasIt(nn.Module):
    def __init__(self, network):
        super().__init__()
        self.network = network

    def forward(self, pixels):
        return self.network(pixels.permute(0, 3, 1, 2) / 255).softmax(1)


def exported(network, path, example=INPUTS[:2]):
    torch.onnx.export(network.eval(), (example,), path, dynamic_shapes=[{0: "batch"}], verbose=False)
    return str(path)


@pytest.mark.parametrize("name", ["test_resnet", "test_vit", "test_efficientnet"])
def test_onnx(tmp_path, name):
    network = lively(timm.create_model(name, num_classes=3, **({"img_size": 64} if "vit" in name else {})))
    classifier = Classifier.load(exported(network, tmp_path / "model.onnx"), **SQUASHED)
    assert_gives(reopened(classifier, tmp_path), network(INPUTS), compiled=True)


def test_onnx_with_channels_last_and_a_softmax_needs_no_options(tmp_path):
    network = lively(timm.create_model("test_resnet", num_classes=3))
    path = exported(AsKerasHasIt(network), tmp_path / "model.onnx", INPUTS[:2].permute(0, 2, 3, 1))
    assert_gives(Classifier.load(path), network(INPUTS), compiled=True)


@pytest.mark.parametrize(("end", "cause"), [(nn.Sigmoid(), "a sigmoid for each class"), (nn.Tanh(), "not a linear")])
def test_onnx_that_is_no_single_label_classifier_is_refused(tmp_path, end, cause):
    layers = nn.Conv2d(3, 8, 8, 8), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 3), end
    with pytest.raises(OodgateError, match=cause):
        Classifier.load(exported(lively(nn.Sequential(*layers)), tmp_path / "model.onnx"))


def test_an_onnx_bundle_carries_its_file_and_is_for_cpus(tmp_path):
    network = timm.create_model(f"local-dir:{TINY_BUNDLE / 'model'}", pretrained=True)
    (tmp_path / "export").mkdir()
    model = exported(network, tmp_path / "export/tints.onnx")
    given = {
        "images": by_tint(tmp_path / "images", range(200)),
        "holdout": 0.5,
        "only": ["auto"],
        "mean": 0.5,
        "std": 0.5,
    }
    given |= {"crop_pct": 0.95, "reference": str(FORMATS / "3/bundle/reference"), "out": tmp_path / "bundle"}
    given["labels"] = saved(tmp_path, {"labels.txt": b"red\ngreen\nblue"}) / "labels.txt"
    with pytest.raises(OodgateError, match="ONNX bundle runs on the CPU only"):
        fit(model, **given, device="cuda")
    bundle = fit(model, **given)
    shutil.rmtree(tmp_path / "export")

    images = list(map(tiny_photo, range(2000, 2020)))
    with Gate.load(bundle) as ours, Gate.load(TINY_BUNDLE) as timms:
        confidences = [[reply.confidence for reply in gate.predict_many(images)] for gate in (ours, timms)]
    assert np.allclose(*confidences, atol=0.02)
    with pytest.raises(OodgateError, match="no backward pass"):
        evaluate(bundle, id=tmp_path / "images/red", ood={"blue": tmp_path / "images/blue"}, odin=True)
