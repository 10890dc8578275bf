"""What only a real server shows: its processes, metrics over them, logs and keys."""

import io
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
from benchmarks.inputs import encoded, made_up_photo
from benchmarks.servers import wait_for
from PIL import Image

from helpers import error_of, page_of_text, photo, run, same_score

PHOTO, TEXT = photo(1001), page_of_text(0)


def test_a_prediction(server):
    reply = server.http.post("/predict", content=PHOTO).json()
    assert (reply["decision"], reply["detector"], reply["false_alarm_rate"]) == ("accept", "auto", 0.05)
    assert reply["ood_score"] < reply["threshold"]
    assert reply["top"][0] == {
        "class_index": reply["class_index"],
        "label": reply["label"],
        "probability": reply["confidence"],
    }
    odd, info = server.http.post("/predict", content=TEXT).json(), server.http.get("/info").json()
    assert (odd["decision"], odd["p_value"]) == ("reject", 1 / (info["n"] + 1))
    assert (info["bundle"], info["runtime"]["name"]) == (reply["bundle"], "openvino")


def test_scores_do_not_depend_on_the_batch_and_metrics_add_up_over_processes(server):
    images = [photo(seed) for seed in range(1000, 1012)]
    solo = [server.http.post("/predict", content=image).json()["ood_score"] for image in images]
    predictions, batches = server.metric("oodgate_predictions_total"), server.metric("oodgate_batch_size_count")
    with ThreadPoolExecutor(24) as pool:
        replies = pool.map(lambda image: server.http.post("/predict", content=image).json(), images * 8)
        assert [reply["ood_score"] for reply in replies] == same_score(solo * 8)
    assert server.metric("oodgate_predictions_total") == predictions + 96
    assert server.metric("oodgate_batch_size_count") < batches + 96


def test_the_request_id_is_echoed_and_logged_as_text(server):
    given = 'a"b\\n{'
    assert server.http.post("/predict", content=b"", headers={"X-Request-ID": given}).headers["X-Request-ID"] == given
    assert len(server.http.get("/info", headers={"X-Request-ID": "x" * 999}).headers["X-Request-ID"]) == 24
    entries = wait_for(lambda: [e for e in map(json.loads, server.log().splitlines()) if e.get("request_id") == given])
    assert (entries[0]["status"], entries[0]["error"]) == (400, "empty_image")


def test_only_the_engine_loads_torch_and_its_sockets_are_private(server):
    def has_torch(process):
        return any("libtorch" in region.path for region in process.memory_maps())

    assert [process for process in server.family() if has_torch(process)] == server.processes("engine.process")
    assert server.workspace().stat().st_mode & 0o777 == 0o700


def test_api_keys_guard_all_but_health_checks_metrics_and_the_docs(default_server):
    with httpx.Client(base_url=default_server.url) as stranger:
        for path in "/healthz", "/readyz", "/metrics", "/v2/health/ready", "/docs", "/openapi.json":
            assert stranger.get(path).status_code == 200
        for path in "/info", "/other", "/predict", "/explain", "/v2/models/oodgate":
            assert stranger.get(path).status_code == 401
        for header, status in (
            ("Bearer first-key", 200),
            ("Bearer first", 401),
            ("Basic first-key", 401),
            ("Bearer", 401),
        ):
            assert stranger.get("/info", headers={"Authorization": header}).status_code == status
    assert "-key" not in default_server.log()


def test_schemathesis_finds_no_fault(server, tmp_path):
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    # A deadline that has already passed is rightly a 504.
    (tmp_path / "schemathesis.toml").write_text(
        '[checks.not_a_server_error]\nexpected-statuses = ["2xx", "4xx", "504"]\n'
    )
    command = Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json"
    run(*command, "--checks", checks, "--seed", 0, "--max-examples", 40, cwd=tmp_path)


def test_a_50_megapixel_photo_scores_as_its_reduced_twin(server):
    file = encoded(made_up_photo(1001, 200, 150).resize((8160, 6120)), quality=95)
    twin = encoded(Image.open(io.BytesIO(file)).reduce(8), "PNG")
    large, small, other = (
        server.http.post("/predict", content=image).json()["ood_score"] for image in (file, twin, TEXT)
    )
    edges = server.http.get("/info").json()["calibration_histogram"]["edges"]
    assert abs(large - small) < 0.03 * (edges[-1] - edges[0]) < abs(large - other)


def test_a_body_over_the_limit_is_refused_while_it_streams(server):
    response = server.http.post("/predict", content=(bytes(2**20) for _ in range(70)))
    assert error_of(response) == (413, "too_many_bytes")
