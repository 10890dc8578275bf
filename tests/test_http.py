import base64
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest
from benchmarks.inputs import encoded, made_up_photo
from benchmarks.servers import wait_for

from helpers import error_of, page_of_text, photo, run, same_score

PHOTO, TEXT = photo(1001), page_of_text(0)
BASE64 = base64.b64encode(PHOTO).decode()


def test_a_verdict(server):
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


@pytest.mark.parametrize(
    "request_",
    [
        {"content": PHOTO, "headers": {"Content-Type": "application/x-www-form-urlencoded"}},
        {"content": PHOTO, "headers": {"Content-Type": "application/json"}},
        {"content": PHOTO, "headers": {"Content-Type": "multipart/form-data"}},
        {"content": iter([PHOTO[:1], PHOTO[1:]])},
        {"files": {"file": ("née.png", PHOTO, "text/plain")}, "data": {"note": "x"}},
        {"json": {"image": BASE64}},
        {"json": {"image": f"data:image/png;base64,{BASE64}"}},
        {"json": {"image": base64.encodebytes(PHOTO + b"\0").decode().replace("\n", "\r\n")}},
        {"json": {"image": base64.urlsafe_b64encode(PHOTO + b"\0\0").decode().rstrip("=")}},
        {"content": b"\xef\xbb\xbf" + json.dumps({"image": BASE64}).encode()},
    ],
)
def test_every_form_of_body_gives_the_same_verdict(server, request_):
    expected = server.http.post("/predict", content=PHOTO).json()["ood_score"]
    assert server.http.post("/predict", **request_).json()["ood_score"] == same_score(expected)


@pytest.mark.parametrize(
    ("path", "request_", "expected"),
    [
        ("/predict", {}, (400, "empty_image")),
        ("/predict", {"content": b"hello"}, (415, "unsupported_format")),
        ("/predict", {"content": PHOTO[:-99]}, (422, "truncated_image")),
        ("/predict", {"content": TEXT[:99] + bytes(99) + TEXT[198:]}, (422, "corrupt_image")),
        ("/predict", {"content": b'{"image": '}, (400, "invalid_json")),
        ("/predict", {"json": {"image": "é!"}}, (400, "invalid_base64")),
        ("/predict", {"json": {"image": "http://127.0.0.1/a.jpg"}}, (400, "invalid_base64")),
        ("/predict", {"json": {"picture": BASE64}}, (422, "missing_field")),
        ("/predict", {"files": {"picture": PHOTO}}, (422, "missing_field")),
        ("/predict", {"files": [("file", PHOTO)] * 2}, (422, "multiple_images")),
        ("/predict", {"content": b"x", "headers": {"Content-Type": "multipart/form-data"}}, (400, "invalid_multipart")),
        ("/predict", {"content": bytes(2**26 + 1)}, (413, "too_many_bytes")),
        ("/predict", {"content": (bytes(2**20) for _ in range(70))}, (413, "too_many_bytes")),
        ("/predict", {"content": PHOTO, "headers": {"X-Timeout-Ms": "soon"}}, (422, "invalid_parameter")),
        ("/predict", {"content": PHOTO, "headers": {"X-Timeout-Ms": "0.01"}}, (504, "deadline_exceeded")),
        ("/predict?top=0", {"content": PHOTO}, (422, "invalid_parameter")),
        ("/predict?false_alarm_rate=nan", {"content": PHOTO}, (422, "invalid_parameter")),
        ("/predict/batch", {"files": [("file", PHOTO)] * 17}, (413, "too_many_images")),
        ("/predict/batch", {"json": {"images": [""] * 10**5}}, (413, "too_many_images")),
        ("/predict/batch", {"json": {"images": []}}, (422, "missing_field")),
        ("/nowhere", {}, (404, "not_found")),
        ("/info", {}, (405, "method_not_allowed")),
    ],
    ids=lambda value: value[1] if isinstance(value, tuple) else "",
)
def test_refusals(server, path, request_, expected):
    assert error_of(server.http.post(path, **request_)) == expected


def test_a_bad_image_fails_alone_in_a_batch(server):
    images = [PHOTO, b"junk", TEXT[:99] + bytes(99) + TEXT[198:], TEXT]
    as_json = {"images": [base64.b64encode(image).decode() for image in images]}
    for request in {"files": [("file", image) for image in images]}, {"json": as_json}:
        results = server.http.post("/predict/batch", **request).json()["results"]
        outcomes = [result.get("decision") or result["error"]["code"] for result in results]
        assert outcomes == ["accept", "unsupported_format", "corrupt_image", "reject"]


def test_scores_do_not_depend_on_the_batch_and_metrics_add_up_over_processes(server):
    images = [photo(seed) for seed in range(1000, 1012)]
    solo = [server.http.post("/predict", content=image).json()["ood_score"] for image in images]
    verdicts, batches = server.metric("oodgate_predictions_total"), server.metric("oodgate_batch_size_count")
    with ThreadPoolExecutor(24) as pool:
        replies = pool.map(lambda image: server.http.post("/predict", content=image).json(), images * 8)
        assert [reply["ood_score"] for reply in replies] == same_score(solo * 8)
    assert server.metric("oodgate_predictions_total") == verdicts + 96
    assert server.metric("oodgate_batch_size_count") < batches + 96


def test_a_callers_own_rate_does_not_move_the_metrics(server):
    before = server.metric("oodgate_predictions_total", decision="reject")
    reply = server.http.post("/predict?false_alarm_rate=0.99&top=12", content=PHOTO).json()
    assert (reply["decision"], reply["false_alarm_rate"], len(reply["top"])) == ("reject", 0.99, 12)
    assert server.http.post("/explain", content=TEXT).json()["decision"] == "reject"
    assert server.metric("oodgate_predictions_total", decision="reject") == before
    refusal = server.http.post("/predict?false_alarm_rate=0.001", content=PHOTO)
    assert error_of(refusal) == (422, "too_few_calibration_images")
    assert "2995" in refusal.text


def test_rejections_by_class(server):
    index = server.http.post("/predict", content=TEXT).json()["class_index"]
    assert server.metric("oodgate_rejections_by_class_total", class_index=str(index)) >= 1


def test_a_50_megapixel_photo(server):
    picture = made_up_photo(1001, 200, 150)
    large, small = (
        server.http.post("/predict", content=encoded(picture.resize(size))) for size in [(8160, 6120), (800, 600)]
    )
    assert large.json()["p_value"] == pytest.approx(small.json()["p_value"], abs=0.3)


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
    assert Path(server.processes("api.process")[0].cmdline()[-1]).stat().st_mode & 0o777 == 0o700


def test_api_keys_guard_all_but_the_probes(default_server):
    with httpx.Client(base_url=default_server.url) as stranger:
        for path in "/healthz", "/readyz", "/metrics", "/v2/health/ready":
            assert stranger.get(path).status_code == 200
        for path in "/info", "/docs", "/openapi.json", "/predict", "/explain", "/v2/models/oodgate":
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
