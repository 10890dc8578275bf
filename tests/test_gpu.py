"""On a real GPU. Nothing is downloaded: the first test needs the default weights cached, and the rest need nothing."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from benchmarks.inputs import encoded, made_up_photo, save_random_weights
from benchmarks.servers import Oodgate
from huggingface_hub import try_to_load_from_cache
from PIL import Image

from helpers import folder_of, oodgate, photo
from oodgate.engine.replay import PICTURES

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.slow,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device"),
]
LAST_GPU = f"cuda:{torch.cuda.device_count() - 1}"


@pytest.fixture(scope="module")
def gpu_bundle(tmp_path_factory, fit_folder):
    folder = tmp_path_factory.mktemp("gpu")
    model = "--model", "resnet18", "--checkpoint", save_random_weights("resnet18", folder), "--input-size", 128
    model += ("--trust-images",)  # random weights give nearly every image one class
    oodgate("fit", *model, "--images", fit_folder, "--holdout", 0.6, "--device", LAST_GPU, "--out", folder / "bundle")
    return folder / "bundle"


def test_the_default_bundle_gives_the_cpus_scores(tmp_path):
    if not try_to_load_from_cache("timm/convnext_tiny.fb_in22k_ft_in1k", "model.safetensors"):
        pytest.skip("the default weights are not cached")
    kinds = ("RGB", "4:2:0"), ("RGB", "4:2:2"), ("RGB", "4:4:4"), ("L", -1)
    pictures = [Image.open(path).rotate(turn) for path in PICTURES for turn in (0, 90, 180, 270)]
    folder_of(tmp_path, [encoded(p.convert(mode), quality=90, subsampling=s) for p in pictures for mode, s in kinds])
    report = oodgate("check", "--device", "cuda", "--images", tmp_path).stdout
    assert "cuda-graphs in fp16" in report
    assert "with nvjpeg" in report  # it agrees, whether or not it is the faster here


def test_a_bundle_fitted_on_the_gpu_says_so_and_holds_on_the_cpu(gpu_bundle):
    record = json.loads(oodgate("inspect", "--bundle", gpu_bundle, "--json").stdout)["calibrated_with"]
    assert (record["runtime"], record["precision"]) == ("cuda-graphs", "fp16")
    assert "is fit to serve" in oodgate("check", "--bundle", gpu_bundle, "--device", "cpu").stdout


def test_overlapped_results_match_serial_ones(gpu_bundle):
    images = [
        *map(photo, range(1000, 1060)),
        encoded(made_up_photo(1).convert("CMYK")),
        encoded(made_up_photo(2), "PNG"),
    ]
    with Oodgate("--bundle", gpu_bundle, "--device", LAST_GPU) as server:
        runtime = server.http.get("/info").json()["runtime"]
        assert runtime["name"] == "cuda-graphs"
        serial = np.array([server.http.post("/predict", content=image).json()["ood_score"] for image in images])

        def worst_gap(seed):
            chosen = np.random.default_rng(seed).integers(len(images), size=1 + seed % 64)
            results = server.http.post("/predict/batch", files=[("file", images[i]) for i in chosen]).json()["results"]
            return np.abs([result["ood_score"] for result in results] - serial[chosen]).max()

        with ThreadPoolExecutor(16) as pool:
            assert max(pool.map(worst_gap, range(1500))) < 0.2 * serial.std()
