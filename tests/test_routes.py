"""The HTTP routes, in this process."""

import asyncio
import base64
import gzip
import itertools
import json
import tracemalloc
from urllib.request import urlopen

import numpy as np
import pytest
from benchmarks.inputs import encoded, made_up_photo
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from starlette.requests import Request

from helpers import FORMATS, TINY_BUNDLE, error_of, page_of_text, same_score, tiny_photo
from oodgate.api.forms import one_image
from oodgate.api.front import Front
from oodgate.bundle.reader import Bundle
from oodgate.imaging.decode import decode
from oodgate.messages.control import EngineReady, ServiceState
from oodgate.messages.shared_files import SharedMemory
from oodgate.messages.sockets import receiving_socket
from oodgate.predictions.meanings import MEANINGS
from oodgate.settings import Settings
from oodgate_detectors.registry import METHODS

PHOTO, TEXT = tiny_photo(1001), page_of_text(0)
BASE64 = base64.b64encode(PHOTO).decode()
FORM = b'--x7\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n%b\r\n--x7--\r\n' % PHOTO
WRONG_TYPES = "multipart/form-data", "multipart/form-data; boundary=other", "application/json", "image/jpeg"
TENSOR = {"name": "image", "datatype": "BYTES", "shape": [1], "data": [BASE64]}
INFER = "/v2/models/oodgate/infer"


@pytest.mark.parametrize(
    "request_",
    [
        {"content": PHOTO, "headers": {"Content-Type": "application/x-www-form-urlencoded"}},
        {"content": PHOTO, "headers": {"Content-Type": "application/json"}},
        {"content": PHOTO, "headers": {"Content-Type": "multipart/form-data"}},
        {"content": iter([PHOTO[:1], PHOTO[1:]])},
        {"files": {"file": ("née.png", PHOTO, "text/plain")}},
        {"files": {"image": PHOTO}},
        {"content": FORM.replace(b'filename="a"', b'filename="n\xe9e"')},
        {"content": FORM.replace(b'Disposition: form-data; name="file"; filename="a"', b"Type: image/jpeg")},
        {"content": FORM + b"an epilogue"},
        {"files": {"upload[]": (None, PHOTO)}},
        *({"content": FORM, "headers": {"Content-Type": wrong}} for wrong in WRONG_TYPES),
        {"content": json.dumps({"image": BASE64}), "headers": {"Content-Type": "multipart/form-data"}},
        {"json": {"image": BASE64, "false_alarm_rate": None}},
        {"json": {"image": BASE64}},
        {"json": {"image": f"data:image/png;base64,{BASE64}"}},
        {"json": {"image": base64.encodebytes(PHOTO + b"\0").decode().replace("\n", "\r\n")}},
        {"json": {"image": base64.urlsafe_b64encode(PHOTO + b"\0\0").decode().rstrip("=")}},
        {"content": b"\xef\xbb\xbf" + json.dumps({"image": BASE64}).encode()},
    ],
)
def test_every_form_of_body_gives_the_same_prediction(app, request_):
    expected = app.post("/predict", content=PHOTO).json()["ood_score"]
    assert app.post("/predict", **request_).json()["ood_score"] == same_score(expected)


@given(st.sets(st.one_of(st.integers(1, 80), st.integers(len(FORM) - 20, len(FORM) - 1))))
def test_a_form_is_the_same_wherever_the_network_cuts_it(cuts):
    pieces = [FORM[start:stop] for start, stop in itertools.pairwise([0, *sorted(cuts), len(FORM)])]
    assert one_image(pieces, "", 1).images == [PHOTO]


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
        ("/predict", {"files": {"note": (None, "text")}}, (422, "missing_field")),
        ("/predict", {"files": {"front": PHOTO, "back": PHOTO}}, (422, "multiple_images")),
        ("/predict", {"files": {"file": PHOTO, "attachment": TEXT}}, (422, "invalid_parameter")),
        ("/predict", {"files": [("file", PHOTO)] * 2}, (422, "multiple_images")),
        ("/predict", {"content": b"x", "headers": {"Content-Type": "multipart/form-data"}}, (400, "invalid_multipart")),
        ("/predict", {"content": bytes(2**26 + 1)}, (413, "too_many_bytes")),
        ("/predict", {"content": PHOTO, "headers": {"X-Timeout-Ms": "soon"}}, (422, "invalid_parameter")),
        ("/predict", {"content": PHOTO, "headers": {"X-Timeout-Ms": "0.001"}}, (504, "deadline_exceeded")),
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
def test_refusals(app, path, request_, expected):
    assert error_of(app.post(path, **request_)) == expected


def test_a_bad_image_fails_alone_in_a_batch(app):
    images = [PHOTO, b"junk", TEXT[:99] + bytes(99) + TEXT[198:], TEXT]
    as_json = {"images": [base64.b64encode(image).decode() for image in images]}
    for request in {"files": [("file", image) for image in images]}, {"json": as_json}:
        results = app.post("/predict/batch", **request).json()["results"]
        outcomes = [result.get("decision") or result["error"]["code"] for result in results]
        assert outcomes == ["accept", "unsupported_format", "corrupt_image", "reject"]


def test_a_callers_own_rate_does_not_move_the_metrics(app):
    before = app.metric("oodgate_predictions_total", decision="reject")
    reply = app.post("/predict?false_alarm_rate=0.99&top=2", content=PHOTO).json()
    assert (reply["decision"], reply["false_alarm_rate"], len(reply["top"])) == ("reject", 0.99, 2)
    assert app.post("/explain", content=TEXT).json()["decision"] == "reject"
    assert app.metric("oodgate_predictions_total", decision="reject") == before
    refusal = app.post("/predict?false_alarm_rate=0.001", content=PHOTO)
    assert error_of(refusal) == (422, "too_few_calibration_images")
    assert "2995" in refusal.text


def test_rejections_by_class(app):
    index = app.post("/predict", content=TEXT).json()["class_index"]
    assert app.metric("oodgate_rejections_by_class_total", class_index=str(index)) >= 1


def with_option(name, value):
    """Each way in which a caller might send it."""
    return [
        ("/predict", {"params": {name: value}, "content": PHOTO}),
        ("/predict", {"json": {"image": BASE64, name: value}}),
        ("/explain", {"json": {"image": BASE64, name: value}}),
        ("/predict", {"files": {"file": PHOTO}, "data": {name: value}}),
        ("/predict/batch", {"json": {"images": [BASE64], name: value}}),
        (INFER, {"json": {"inputs": [TENSOR], "parameters": {name: value}}}),
        (INFER, {"json": {"inputs": [TENSOR | {"parameters": {name: value}}]}}),
    ]


@pytest.mark.parametrize(("path", "request_"), with_option("false_alarm_rate", 0.25))
def test_a_rate_is_honoured_wherever_it_is_sent(app, path, request_):
    reply = app.post(path, **request_).raise_for_status().json()
    outputs = {output["name"]: output["data"][0] for output in reply.get("outputs", [])}
    assert (outputs or reply.get("results", [reply])[0])["false_alarm_rate"] == 0.25


@pytest.mark.parametrize("name", ["falseAlarmRate", "false-alarm-rate", "false_alarms", "top_k", "camera", "options"])
def test_an_unknown_option_is_refused_wherever_it_is_sent(app, name):
    for path, request in with_option(name, 2):
        response = app.post(path, **request)
        assert (response.status_code, f"There is no option '{name}'" in response.text) == (422, True)


def test_an_option_may_be_repeated_but_not_contradicted(app):
    assert app.post("/predict?top=2", json={"image": BASE64, "top": 2}).status_code == 200
    assert error_of(app.post("/predict?top=2", json={"image": BASE64, "top": 1})) == (422, "invalid_parameter")
    assert error_of(app.post("/predict?top=2&top=1", content=PHOTO)) == (422, "invalid_parameter")
    assert error_of(app.post("/predict?rate=0.1", content=PHOTO)) == (422, "invalid_parameter")


def test_only_the_listed_origins_may_call_from_a_page(app, in_process):
    preflight = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}
    assert "access-control-allow-origin" not in app.get("/info", headers={"Origin": "https://a.example"}).headers
    with in_process.front(cors_origins="https://A.example/, http://localhost:3000", api_keys="key") as guarded:
        for origin, allowed in ("https://a.example", True), ("https://b.example", False):
            assert guarded.options("/predict", headers=preflight | {"Origin": origin}).is_success == allowed
            refusal = guarded.post("/predict", headers={"Origin": origin})
            assert (refusal.status_code, "access-control-allow-origin" in refusal.headers) == (401, allowed)


@pytest.mark.parametrize("prefix", ["/gate", ""], ids=["passed on", "stripped"])
def test_a_path_prefix(in_process, prefix):
    with in_process.front(root_path="gate/", api_keys="key") as client:
        assert [client.get(prefix + path).status_code for path in ("/readyz", "/", "/info")] == [200, 200, 401]
        client.headers["Authorization"] = "Bearer key"
        assert client.post(f"{prefix}/predict", content=PHOTO).status_code == 200
        assert '"openapi.json"' in client.get(f"{prefix}/docs").text
        assert isinstance(client.get(f"{prefix}/v2/models/other").json()["error"], str)


def test_a_front_drops_a_body_once_the_engine_has_it(tmp_path):
    file, sent = encoded(made_up_photo(0, 1000, 1000), "BMP"), []

    async def receive():
        if sent:
            await asyncio.Future()
        sent.append(True)
        return {"type": "http.request", "body": file + b"\0"}

    async def bytes_held_while_waiting():
        silent_engine = receiving_socket(str(tmp_path / "engine"))
        front = Front(Settings(), str(tmp_path / "front"), SharedMemory().new_region())
        ready = EngineReady(str(tmp_path / "engine"), str(TINY_BUNDLE), {}, seconds_per_image=0.005)
        front.follow(ServiceState(ready, [], None, 1, {}, {}))
        tracemalloc.start()
        request = Request({"type": "http", "headers": [], "query_string": b""}, receive)
        answering = asyncio.create_task(front.answer(request, one_image))
        assert await asyncio.to_thread(silent_engine.poll, 10_000)
        await asyncio.sleep(0.3)
        assert not answering.done()
        return tracemalloc.get_traced_memory()

    try:
        held, peak = asyncio.run(bytes_held_while_waiting())
    finally:
        tracemalloc.stop()
    assert held < len(file) / 4 < len(file) < peak


def test_kserve_takes_a_name_of_its_own_and_nulls(in_process):
    request = {"inputs": [TENSOR | {"parameters": None}], "outputs": None, "parameters": None, "id": None}
    with in_process.front(model_name="tomatoes-v2") as app:
        assert app.post("/v2/models/tomatoes-v2/infer", json=request).json()["model_name"] == "tomatoes-v2"
        assert "tomatoes-v2" in app.post(INFER, json=request).json()["error"]


def test_a_compressed_body_counts_at_its_true_size(in_process):
    def post(body, encoding="gzip"):
        return app.post("/predict", content=body, headers={"Content-Encoding": encoding})

    with in_process.front(max_bytes=2**20) as app:
        whole = gzip.compress(PHOTO.ljust(2**20, b"\0"))
        assert post(whole).json()["ood_score"] == same_score(app.post("/predict", content=PHOTO).json()["ood_score"])
        assert error_of(post(gzip.compress(PHOTO.ljust(2**20 + 1, b"\0")))) == (413, "too_many_bytes")
        assert [error_of(post(body)) for body in (whole[:-9], gzip.compress(PHOTO) + b"junk", PHOTO, b"")] == [
            (400, "bad_request")
        ] * 4
        assert error_of(post(whole, "br")) == (415, "unsupported_format")
        assert app.metric("oodgate_queue_pressure") < 0.01


def test_a_gzip_body_may_have_several_members(app):
    body = b"".join(map(gzip.compress, (PHOTO[:100], b"", PHOTO[100:])))
    reply = app.post("/predict", content=body, headers={"Content-Encoding": "gzip"}).json()
    assert reply["ood_score"] == same_score(app.post("/predict", content=PHOTO).json()["ood_score"])


@pytest.mark.parametrize(
    "root_path", ["", "/predict", "/explain", "/info", "/v2", "/readyz", "/docs", "/predict/batch"]
)
def test_no_prefix_or_spelling_opens_a_route_that_needs_a_key(in_process, root_path):
    closed = "/predict", "/explain", "/predict/batch", "/info", INFER, "/v2/models/oodgate/ready", "/v2"
    spellings = "{}", "{}/", "/{}", root_path + "{}", "/docs/..{}", "/readyz/%2e%2e{}", "{}?/healthz"
    with in_process.front(root_path=root_path, api_keys="key") as client:
        for path, spelling, method in itertools.product(closed, spellings, ("GET", "POST")):
            response = client.request(method, f"http://testserver{spelling.format(path)}", content=PHOTO)
            assert response.status_code == 401 or response.text == client.get(f"{root_path}/").text
        assert client.get(f"{root_path}/readyz").status_code == 200
        assert client.post(f"{root_path}/predict", content=PHOTO, headers={"Authorization": "Bearer key"}).is_success


def test_a_caller_that_waits_to_send_is_told_to_reconnect_only_when_refused(app):
    expecting = {"content": PHOTO, "headers": {"Expect": "100-continue"}}
    assert app.post("/predict?top=0", **expecting).headers["connection"] == "close"
    assert "connection" not in app.post("/predict", **expecting).headers


def test_only_an_explanation_that_asks_gets_a_preview(app):
    assert "preview" not in app.post("/explain", content=PHOTO).json()
    assert error_of(app.post("/predict?preview=true", content=PHOTO)) == (422, "invalid_parameter")
    preview = app.post("/explain?preview=true", content=PHOTO).json()["preview"]
    seen = decode(PHOTO, Bundle.open(TINY_BUNDLE).manifest.preprocessing)
    assert np.abs(np.asarray(Image.open(urlopen(preview))).astype(int) - seen).mean() < 6


def test_every_part_of_every_score_has_a_meaning(bundle):
    bundles = Bundle.open(bundle), *(Bundle.open(FORMATS / name / "bundle") for name in ("2-full", "3"))
    assert {name for own in bundles for name in own.manifest.detectors} == {*METHODS, "taught"}
    parts = {part for own in bundles for scores in own.table.detectors.values() for part in scores.parts}
    assert parts == MEANINGS.keys()
