"""Checkpoints as people save them give the network that was saved, or a sentence that says why not."""

import argparse
import collections
import json
import os
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import torchvision
from benchmarks.inputs import encoded, made_up_photo
from timm.models import save_for_hf
from torch import nn
from torchvision import transforms

from oodgate.errors import ModelError
from oodgate.imaging.decode import decode
from oodgate.model.classifier import Classifier, ModelSource
from oodgate.model.labels import ClassNames
from oodgate.model.samples import sample_pixels


def trained_like(module):
    """Fresh norm layers do nothing, and would hide being skipped."""
    for name, tensor in module.state_dict().items():
        if tensor.ndim == 1 and tensor.is_floating_point():
            tensor.uniform_(0.5, 1.5) if name.endswith(("var", "weight")) else tensor.normal_(std=0.3)
    return module.eval()


def resnet(classes=5, **options):
    torch.manual_seed(0)
    return trained_like(timm.create_model("test_resnet", num_classes=classes, **options))


def saved(folder, content, name="weights.pth", **options):
    torch.save(content, folder / name, **options)
    return folder / name


def under(prefix, weights):
    return {prefix + key: tensor for key, tensor in weights.items()}


def assert_same_answers(classifier, module):
    backbone, pixels = classifier.backbone, sample_pixels(classifier.preprocessing, 3)
    logits = module(backbone.normalise(pixels))
    expected = logits.softmax(1) if logits.shape[1] > 1 else torch.cat([1 - logits.sigmoid(), logits.sigmoid()], 1)
    torch.testing.assert_close(backbone.head(backbone(pixels)[0]).softmax(1), expected, atol=1e-5, rtol=1e-4)


WRAPPINGS = {
    "lightning": lambda w: {"epoch": 3, "state_dict": under("model.", w) | {"criterion.weight": torch.ones(5)}},
    "own loop": lambda w: {"model_state_dict": w, "best": np.float64(0.9), "losses": np.arange(4.0), "at": Path("x")},
    "optimiser": lambda w: {"net": w, "optimizer": torch.optim.Adam(resnet().parameters()).state_dict()},
    "parallel and compiled": lambda w: under("module._orig_mod.", w),
    "loss with buffers": lambda w: under("net.", w) | {"loss_fn.weight": torch.ones(5, 7), "centres": torch.ones(5, 7)},
    "odd containers": lambda w: {"model": w, "log": collections.defaultdict(list, a=[1]), "q": collections.deque([1])},
    "parameters": lambda w: {k: nn.Parameter(t) if t.is_floating_point() else t for k, t in w.items()},
    "beside a pickled module": lambda w: {"state_dict": w, "classifier": nn.Linear(3, 3)},
    "twice the same": lambda w: {"model": w, "ema": under("module.", w)},
    "in a tuple": lambda w: (w, {"epoch": 3}),
    "no batch counts": lambda w: {key: tensor for key, tensor in w.items() if "tracked" not in key},
}


@pytest.mark.parametrize("wrapping", WRAPPINGS)
def test_weights_are_found_under_any_key_or_prefix(tmp_path, wrapping):
    network = resnet()
    assert_same_answers(
        Classifier.load("test_resnet", saved(tmp_path, WRAPPINGS[wrapping](network.state_dict()))), network
    )


def test_every_container_that_torch_writes_is_read_whatever_its_name(tmp_path):
    network = resnet()
    safetensors.torch.save_file(network.state_dict(), tmp_path / "safe.bin")
    old = saved(tmp_path, network.state_dict(), "old.pth.tar", _use_new_zipfile_serialization=False)
    for path in tmp_path / "safe.bin", old, saved(tmp_path, network.state_dict(), "new.ckpt", pickle_protocol=5):
        assert_same_answers(Classifier.load("test_resnet", path), network)


HEADS = {
    "dropout": lambda width: [nn.Dropout(), nn.Linear(width, 5)],
    "mlp": lambda width: [nn.Linear(width, 16), nn.ReLU(), nn.Dropout(), nn.Linear(16, 5)],
    "norm, then relu": lambda width: [nn.Linear(width, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Linear(16, 5, False)],
    "relu, then norm": lambda width: [
        nn.LayerNorm(width),
        nn.Linear(width, 5),
        nn.ReLU(),
        nn.BatchNorm1d(5),
        nn.Linear(5, 5),
    ],
    "no activation": lambda width: [nn.Linear(width, 16), nn.Linear(16, 5)],
    "one logit": lambda width: [nn.Linear(width, 16), nn.ReLU(), nn.Linear(16, 1)],
}


@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize("place", ["in place", "beside"])
def test_a_users_own_head_gives_its_own_answers_and_does_after_saving(tmp_path, head, place):
    network = resnet(0)
    layers = trained_like(nn.Sequential(*HEADS[head](network.num_features)))
    if place == "in place":
        network.fc = layers
    else:
        network = nn.Sequential(collections.OrderedDict(backbone=network, classifier=layers))
    classifier = Classifier.load("test_resnet", saved(tmp_path, {"state_dict": network.state_dict()}))
    assert_same_answers(classifier, network)
    classifier.save_weights(tmp_path)
    assert_same_answers(Classifier.load(str(tmp_path / "model")), network)


@pytest.mark.parametrize(("architecture", "layer"), [("test_vit", "head"), ("test_convnext", "head.fc")])
def test_another_activation_can_be_stated_and_is_kept(tmp_path, architecture, layer):
    network = timm.create_model(architecture)
    network.set_submodule(layer, nn.Sequential(nn.Linear(network.num_features, 9), nn.GELU(), nn.Linear(9, 4)))
    source = ModelSource(architecture, saved(tmp_path, trained_like(network).state_dict()), head_activation="gelu")
    Classifier.load_each(source)[0].save_weights(tmp_path)
    assert_same_answers(Classifier.load(str(tmp_path / "model")), network)


def test_one_logit_is_two_classes_with_the_sigmoids_probabilities(tmp_path):
    network = resnet(1)
    save_for_hf(network, tmp_path / "folder", safe_serialization=True)
    assert_same_answers(Classifier.load("test_resnet", saved(tmp_path, network.state_dict())), network)
    assert_same_answers(Classifier.load(str(tmp_path / "folder")), network)


def test_each_set_of_weights_keeps_its_own_head(tmp_path):
    plain, averaged = (
        trained_like(nn.Sequential(collections.OrderedDict(body=resnet(0), fc=nn.Linear(96, n)))) for n in (4, 5)
    )
    path = saved(tmp_path, plain.state_dict() | under("ema.module.", averaged.state_dict()))
    classifiers = Classifier.load_each(ModelSource("test_resnet", path))
    assert [classifier.record.weights for classifier in classifiers] == ["body", "ema.module.body"]
    for classifier, network in zip(classifiers, (plain, averaged), strict=True):
        assert_same_answers(classifier, network)


@pytest.mark.parametrize("key", ["args", "hyper_parameters"])
def test_a_checkpoint_gives_its_preprocessing_pooling_and_classes_unless_told_otherwise(tmp_path, key):
    network = resnet(2, global_pool="max")
    options = {"img_size": 96, "input_size": None, "mean": np.zeros(3), "std": [1], "gp": "max", "interpolation": ""}
    options |= {"crop_pct": 0.8, "model_kwargs": {"checkpoint_path": "/nowhere"}}
    content = {"state_dict": network.state_dict(), "class_to_idx": {"dog": np.int64(1), "cat": 0}}
    path = saved(tmp_path, content | {key: argparse.Namespace(**options) if key == "args" else options})
    classifier = Classifier.load("test_resnet", path)
    own = classifier.preprocessing
    assert (own.height, own.width, own.mean, own.std, own.crop_pct) == (96, 96, (0, 0, 0), (1, 1, 1), 0.8)
    assert classifier.names.labels == ["cat", "dog"]
    assert_same_answers(classifier, network)

    Classifier.load("test_resnet", path, input_size=[3, 64, 80], std=[0.5]).save_weights(tmp_path)
    again = Classifier.load(str(tmp_path / "model"))
    assert (again.preprocessing.height, again.preprocessing.width, again.preprocessing.std) == (64, 80, (0.5,) * 3)
    assert_same_answers(again, network)
    with pytest.raises(ModelError, match="own class names in another order"):
        Classifier.load_each(ModelSource("test_resnet", path, ClassNames(["dog", "cat"], [])))


def test_settings_are_read_as_trainers_write_them_and_results_are_not_taken_for_settings(tmp_path):
    config = {"interpolation": transforms.InterpolationMode.NEAREST, "image_size": "96"}
    content = {"model": resnet().state_dict(), "config": config, "mean": 0.93, "std": torch.tensor(0.02)}
    own = Classifier.load("test_resnet", saved(tmp_path, content)).preprocessing
    assert (own.interpolation, own.width, own.mean, own.std) == ("nearest", 96, (0.5,) * 3, (0.5,) * 3)


def test_a_transformer_takes_its_size_and_pooling_from_the_checkpoint(tmp_path):
    network = trained_like(timm.create_model("test_vit", num_classes=3, img_size=(64, 96), global_pool="avg"))
    content = {"model": network.state_dict(), "config": {"input_size": (3, 64, 96)}, "classes": np.array(list("abc"))}
    classifier = Classifier.load("test_vit", saved(tmp_path, content))
    assert classifier.names.labels == ["a", "b", "c"]
    assert_same_answers(classifier, network)
    with pytest.raises(ModelError, match="Give the --input-size"):
        Classifier.load("test_vit", saved(tmp_path, network.state_dict()))


@pytest.mark.parametrize(
    ("resize", "spelling"),
    [
        ([transforms.Resize((224, 224))], {"input_size": 224, "crop_pct": 1, "crop_mode": "squash"}),
        ([transforms.Resize((96, 160))], {"input_size": [96, 160], "crop_pct": 1, "crop_mode": "squash"}),
        ([transforms.Resize(256), transforms.CenterCrop(224)], {"input_size": 224, "crop_pct": 0.875}),
    ],
)
def test_the_documented_spellings_give_a_torchvision_loops_answers(tmp_path, resize, spelling):
    network, mean, std = resnet(), [0.4, 0.5, 0.6], [0.2, 0.3, 0.25]
    path = saved(tmp_path, network.state_dict())
    classifier = Classifier.load("test_resnet", path, interpolation="bilinear", mean=mean, std=std, **spelling)
    transform = transforms.Compose([*resize, transforms.ToTensor(), transforms.Normalize(mean, std)])
    for seed, size in enumerate([(500, 375), (333, 500), (90, 70), (640, 481)]):
        image = made_up_photo(seed, *size)
        pixels = torch.tensor(decode(encoded(image, "PNG"), classifier.preprocessing))[None]
        inputs = classifier.backbone.normalise(pixels)
        assert (inputs - transform(image)).abs().max() <= 1.01 / 255 / min(std)
        torch.testing.assert_close(
            classifier.backbone.logits(inputs), network(transform(image)[None]), atol=2e-3, rtol=0
        )


def test_a_config_whose_preprocessing_timm_would_ignore_is_refused_and_its_pooling_is_used(tmp_path):
    network = resnet(global_pool="max")
    save_for_hf(network, tmp_path, safe_serialization=True)
    config = json.loads((tmp_path / "config.json").read_text())
    config["model_args"].pop("global_pool")
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert_same_answers(Classifier.load(str(tmp_path)), network)
    for key in "mean", "image_std", "img_size", "input_size", "crop_pct", "preprocessing":
        (tmp_path / "config.json").write_text(json.dumps(config | {key: 0.25}))
        with pytest.raises(ModelError, match=f"would ignore {key} "):
            Classifier.load(str(tmp_path))


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_no_pickle_is_ever_run(tmp_path):
    network, trap = resnet(), Trap(tmp_path / "sprung")
    for options in {}, {"_use_new_zipfile_serialization": False}:
        path = saved(tmp_path, {"model": network.state_dict(), "x": trap, "y": np.array([trap])}, **options)
        assert_same_answers(Classifier.load("test_resnet", path), network)
    path.write_bytes(pickle.dumps(trap))
    with pytest.raises(ModelError, match="not a whole PyTorch checkpoint"):
        Classifier.load("test_resnet", path)
    assert not trap.path.exists()
    pickle.loads(path.read_bytes())
    assert trap.path.exists()


def written(name, data):
    return lambda folder: (folder / name).write_bytes(data) and folder / name


def torchscript(folder):
    """torch no longer writes these. Their mark is a second pickle in the archive."""
    torch.save({}, folder / "traced.pt")
    with zipfile.ZipFile(folder / "traced.pt", "a") as archive:
        archive.writestr("traced/constants.pkl", b"")
    return folder / "traced.pt"


def with_more(more):
    return lambda folder: saved(folder, under("net.", resnet().state_dict()) | more)


@pytest.mark.parametrize(
    ("make", "sentence"),
    [
        (lambda folder: saved(folder, resnet()), "whole pickled model"),
        (lambda folder: saved(folder, {"model": resnet(), "epoch": 1}), "whole pickled model"),
        (torchscript, "TorchScript"),
        (written("model.onnx", b"\x08\x07"), "an ONNX graph"),
        (written("model.pth", b"version https://git-lfs.github.com/spec/v1"), "Git LFS pointer"),
        (written("cut.pth", b"PK\x03\x04" + bytes(99)), "not a whole PyTorch checkpoint"),
        (lambda folder: saved(folder, torchvision.models.squeezenet1_1().state_dict()), "torchvision's layout"),
        (lambda folder: saved(folder, {"vit.embeddings.cls_token": torch.ones(1)}), "transformers' layout"),
        (lambda folder: saved(folder, timm.create_model("test_vit").state_dict()), "does not hold test_resnet"),
        (lambda folder: saved(folder, resnet(0).state_dict()), "no last layer"),
        (lambda folder: saved(folder, resnet(layers=(2, 1, 1, 1)).state_dict()), "this architecture lacks: layer1.1"),
        (with_more({"adapter.weight": torch.ones(3, 1, 1, 1)}), "do not lead, one after another"),
        (lambda folder: saved(folder, {"arch": "resnet18", "state_dict": {}}), "give --model resnet18"),
        (lambda folder: saved(folder, {"args": {"mean": [124, 116, 104]}}), "--mean would override"),
    ],
)
def test_what_cannot_be_loaded_is_named_in_one_line(tmp_path, make, sentence):
    with pytest.raises(ModelError, match=sentence) as caught:
        Classifier.load("test_resnet", make(tmp_path))
    assert "\n" not in str(caught.value)


def test_a_file_or_folder_that_is_no_timm_model_is_named(tmp_path):
    with pytest.raises(ModelError, match="give it as --checkpoint"):
        Classifier.load(str(saved(tmp_path, {})))
    with pytest.raises(ModelError, match=r"has no config\.json"):
        Classifier.load(str(tmp_path))
    (tmp_path / "config.json").write_text('{"model_type": "vit", "image_size": 224}')
    with pytest.raises(ModelError, match="no file named model"):
        Classifier.load(str(tmp_path))
