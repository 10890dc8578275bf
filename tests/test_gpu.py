import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from benchmarks.inputs import encoded, made_up_photo
from benchmarks.servers import Oodgate

from helpers import oodgate, photo

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")]


def test_the_gpu_and_the_cpu_reach_the_same_verdicts(data, small_model, tmp_path):
    images = "--images", data / "imagenet/fit", "--calibration", data / "imagenet/calibration"
    oodgate("fit", "--model", small_model, *images, "--device", "cpu", "--out", tmp_path / "bundle")
    score = "score", "--bundle", tmp_path / "bundle", data / "imagenet/test", data / "ood", "--device"
    cpu, gpu = (
        [json.loads(line) for line in oodgate(*score, device).stdout.splitlines()] for device in ("cpu", "cuda")
    )
    assert np.mean([a["decision"] == b["decision"] for a, b in zip(cpu, gpu, strict=True)]) >= 0.99
    scores = np.array([[row["ood_score"] for row in rows[:500]] for rows in (cpu, gpu)])
    assert abs((scores[1] - scores[0]).mean()) < 0.02 * scores[0].std()  # about 0.2 points of false alarms


def test_overlapped_results_match_serial_ones(bundle):
    images = [
        *map(photo, range(1000, 1060)),
        encoded(made_up_photo(1).convert("CMYK")),
        encoded(made_up_photo(2), "PNG"),
    ]
    with Oodgate("--bundle", bundle, "--device", "cuda") as server:
        runtime = server.http.get("/info").json()["runtime"]
        assert (runtime["name"], runtime["jpeg_decoder"]) == ("cuda-graphs", "nvjpeg")
        serial = np.array([server.http.post("/predict", content=image).json()["ood_score"] for image in images])

        def worst_gap(seed):
            chosen = np.random.default_rng(seed).integers(len(images), size=1 + seed % 64)
            results = server.http.post("/predict/batch", files=[("file", images[i]) for i in chosen]).json()["results"]
            return np.abs([result["ood_score"] for result in results] - serial[chosen]).max()

        with ThreadPoolExecutor(16) as pool:
            assert max(pool.map(worst_gap, range(1500))) < 0.2 * serial.std()
