import time

import pytest
import timm
import torch
from timm.models import save_for_hf

from helpers import cpu_backend, downloaded
from oodgate import cache
from oodgate.datasets.files import image_files
from oodgate.engine.runtimes import export
from oodgate.engine.runtimes.export_cache import cached_export
from oodgate.errors import ModelError
from oodgate.fitting import quantisation
from oodgate.model.classifier import Classifier, ModelSource
from oodgate.model.labels import ClassNames
from oodgate.model.samples import relative_error, sample_pixels
from oodgate.openvino_core import core


def checkpoint(folder, architecture, **options):
    """Untrained, but with the BatchNorm statistics of a trained model: fresh ones would hide a skipped layer."""
    torch.manual_seed(0)
    network = timm.create_model(architecture, **options)
    for name, tensor in network.state_dict().items():
        if name.endswith("running_mean") or ("head" in name and tensor.is_floating_point() and "var" not in name):
            tensor.normal_(std=0.1)
    torch.save(network.state_dict(), folder / "weights.pt")
    return folder / "weights.pt"


@pytest.mark.slow
@pytest.mark.parametrize(
    "architecture",
    [
        *("deit_tiny_distilled_patch16_224", "pit_ti_distilled_224", "efficientvit_m0", "shvit_s1", "convformer_s18"),
        *("crossvit_tiny_240", "dla34", "dpn68", "levit_128s", "mobilenetv3_small_050", "swin_tiny_patch4_window7_224"),
    ],
)
def test_every_kind_of_head_gives_the_models_own_logits_also_when_compiled_and_reloaded(tmp_path, architecture):
    classifier = Classifier.load(architecture, checkpoint(tmp_path, architecture, num_classes=7))
    backbone, pixels = classifier.backbone, 255 - sample_pixels(classifier.preprocessing, 2)
    expected = backbone.network(backbone.normalise(pixels))
    pooled, _, _ = core.compile_model(export.export(classifier), "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(
        pixels[:1].numpy()
    ).to_tuple()
    assert expected.shape == (2, 7)
    assert relative_error(backbone.head(torch.tensor(pooled)), expected[:1]) < 1e-3
    classifier.save_weights(tmp_path)
    assert Classifier.load(str(tmp_path / "model")).record.weights_sha256 == classifier.record.weights_sha256


def test_a_head_that_is_not_linear_is_refused_by_name(tmp_path):
    with pytest.raises(ModelError, match="volo_d1_224 is not supported"):
        Classifier.load("volo_d1_224", checkpoint(tmp_path, "volo_d1_224", num_classes=7))


def test_random_weights_are_never_loaded(tmp_path):
    save_for_hf(timm.create_model("test_resnet"), tmp_path / "folder", safe_serialization=True)
    (tmp_path / "folder/model.safetensors").unlink()
    weights = torch.load(checkpoint(tmp_path, "test_resnet"))
    torch.save({name: tensor for name, tensor in weights.items() if name != "fc.weight"}, tmp_path / "headless.pt")
    for arguments in [str(tmp_path / "folder")], ["test_resnet", tmp_path / "headless.pt"], ["resnet200"], ["nonesuch"]:
        with pytest.raises(ModelError, match="Cannot load"):
            Classifier.load(*arguments)


def test_only_published_weights_get_imagenets_names(tmp_path, small_model):
    assert Classifier.load(f"hf-hub:timm/{small_model}").names.labels[281] == "tabby, tabby cat"
    assert Classifier.load("test_resnet", checkpoint(tmp_path, "test_resnet")).names.labels[281] == "281"
    with pytest.raises(ModelError, match="names 2 classes, but test_resnet has 1000"):
        Classifier.load_each(ModelSource("test_resnet", tmp_path / "weights.pt", ClassNames(["cat", "dog"], [])))


@pytest.mark.parametrize(
    ("architecture", "options", "size"),
    [
        ("test_vit", {"img_size": 96}, 96),
        ("test_resnet", {"in_chans": 1}, 70),
        ("test_resnet", {"num_classes": 21843}, 64),
    ],
)
def test_sizes_channels_and_class_counts(tmp_path, architecture, options, size):
    classifier = Classifier.load(architecture, checkpoint(tmp_path, architecture, **options), input_size=size)
    runtime = cpu_backend(classifier).runtime
    logits = classifier.backbone.head(runtime.encode([torch.zeros(size, size, 3, dtype=torch.uint8)]).pooled)
    assert (runtime.name, logits.shape) == ("openvino", (1, options.get("num_classes", 1000)))


def test_a_damaged_export_is_replaced_and_a_model_that_cannot_be_exported_runs_eagerly(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    classifier = Classifier.load("test_resnet", checkpoint(tmp_path, "test_resnet"))
    images = list(sample_pixels(classifier.preprocessing, 3))
    expected = cpu_backend(classifier).runtime.encode(images).pooled
    (weights,) = (tmp_path / "oodgate").glob("*/*.bin")
    whole = weights.read_bytes()
    weights.write_bytes(whole[:999] + bytes(len(whole) - 999))
    assert cpu_backend(classifier).runtime.name == "openvino"
    assert weights.read_bytes() == whole

    monkeypatch.setattr(export, "export", lambda _: 1 / 0)
    assert cpu_backend(classifier).runtime.name == "openvino"  # from the cache
    weights.unlink()
    eager = cpu_backend(classifier).runtime
    assert eager.name == "eager"
    assert relative_error(eager.encode(images).pooled, expected) < 1e-4


@pytest.mark.parametrize("arguments", [{"act_layer": "gelu"}, {"output_stride": 16}], ids=str)
def test_the_same_weights_in_another_network_get_their_own_export(tmp_path, monkeypatch, arguments):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    network = timm.create_model("test_resnet")
    for name, model_args in ("usual", {}), ("other", arguments):
        save_for_hf(network, tmp_path / name, model_args=model_args, safe_serialization=True)
        assert cpu_backend(Classifier.load(str(tmp_path / name))).runtime.name == "openvino"
    assert len(list((tmp_path / "oodgate").iterdir())) == 2


def test_a_bundle_starts_from_the_export_that_its_fit_made(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    classifier = Classifier.load("test_resnet", checkpoint(tmp_path, "test_resnet", num_classes=7))
    cached_export(classifier)
    classifier.save_weights(tmp_path)
    cached_export(Classifier.load(str(tmp_path / "model")))
    assert len(list((tmp_path / "oodgate").iterdir())) == 1


def test_the_cache_drops_what_was_used_longest_ago(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(cache, "MOST_BYTES", 350_000)
    for key in "abcd":
        time.sleep(0.02)  # a file's time moves in ticks
        cache.entry("a")
        cache.store(key, lambda folder: (folder / "file").write_bytes(bytes(100_000)))
    assert sorted(path.name for path in (tmp_path / "oodgate").iterdir()) == ["a", "c", "d"]

    for key, size in ("huge", 400_000), ("its notes", 10):
        time.sleep(0.02)
        cache.store(key, lambda folder, size=size: (folder / "file").write_bytes(bytes(size)))
    assert sorted(path.name for path in (tmp_path / "oodgate").iterdir()) == ["huge", "its notes"]


def test_int8_keeps_a_transformers_answers_and_one_that_has_lost_them_is_refused(data, tmp_path, monkeypatch):
    classifier, files = (
        Classifier.load(downloaded("vit_tiny_patch16_224.augreg_in21k_ft_in1k")),
        image_files(data / "imagenet/test"),
    )
    quantisation.quantise(classifier, files[:32], files[32:96], tmp_path / "int8.xml")
    assert (tmp_path / "int8.bin").exists()

    import nncf  # only after oodgate has turned its telemetry off

    def without_smoothing(model, samples, **_):
        return real_quantize(model, samples, subset_size=32)

    real_quantize = nncf.quantize
    monkeypatch.setattr(nncf, "quantize", without_smoothing)
    with pytest.raises(ModelError, match="points of accuracy"):
        quantisation.quantise(classifier, files[:32], files[32:96], tmp_path / "worse.xml")
