import asyncio
import http.server
import io
import sys
import threading
import time

import pytest
from benchmarks.inputs import encoded, made_up_photo
from benchmarks.servers import free_port
from PIL import Image

import oodgate_client
from helpers import page_of_text, photo, run, same_score
from oodgate_client import AsyncClient, Client

PHOTO = photo(1001)


class Blocking:
    """The async client behind the other's interface, so that every test covers both."""

    def __init__(self, *arguments, **options):
        self.make = lambda: AsyncClient(*arguments, **options)

    def __getattr__(self, method):
        async def call(*arguments, **options):
            async with self.make() as client:
                return await getattr(client, method)(*arguments, **options)

        return lambda *arguments, **options: asyncio.run(call(*arguments, **options))


@pytest.fixture(params=[Client, Blocking], ids=["sync", "async"])
def connect(request):
    return request.param


@pytest.fixture
def scripted(server):
    """A server that gives the statuses in `script` and then real replies, counting how many it has at once."""
    reply = server.http.post("/predict", content=PHOTO).content

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            stub.inside.append(self)
            stub.crowds.append(len(stub.inside))
            threading.Event().wait(0.02)
            stub.inside.remove(self)
            self.send_response(stub.script.pop(0) if stub.script else 200)
            self.send_header("Retry-After", "7")
            self.end_headers()
            self.wfile.write(reply)

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as stub:
        stub.script, stub.inside, stub.crowds, stub.url = [], [], [], f"http://127.0.0.1:{stub.server_port}"
        threading.Thread(target=stub.serve_forever, args=[0.01]).start()
        yield stub
        stub.shutdown()


@pytest.mark.parametrize("mode", ["RGB", "CMYK", "L"])
def test_a_path_bytes_and_a_pillow_image_agree(connect, server, tmp_path, mode):
    turned = Image.Exif()
    turned[0x0112] = 6
    file = encoded(made_up_photo(5, 200, 150).convert(mode), exif=turned)
    (tmp_path / "a.jpg").write_bytes(file)
    client = connect(server.url)
    expected = server.http.post("/predict", content=file).json()["ood_score"]
    for image in file, tmp_path / "a.jpg", str(tmp_path / "a.jpg"), Image.open(io.BytesIO(file)):
        assert client.predict(image).ood_score == same_score(expected)


def test_options_and_explanations(connect, server):
    explanation = connect(server.url).explain(page_of_text(0), top=2, false_alarm_rate=0.1)
    assert (explanation.accepted, len(explanation.top), explanation.false_alarm_rate) == (False, 2, 0.1)
    assert {"angle", "entropy"} <= explanation.parts.keys()
    assert max(part.percentile for part in explanation.parts.values()) == 100


def test_predict_many_keeps_order_and_can_keep_going(connect, server):
    client, images = connect(server.url), [PHOTO, page_of_text(0), b"junk", "absent.jpg"] * 3
    results = client.predict_many(iter(images), return_exceptions=True)
    outcomes = [getattr(result, "decision", None) or result.code for result in results]
    assert outcomes == ["accept", "reject", "unsupported_format", "unreadable_file"] * 3
    with pytest.raises(oodgate_client.RefusedError) as error:
        client.predict_many(images[:3])
    assert (error.value.status, len(error.value.request_id)) == (415, 24)


def test_predict_many_bounds_concurrency(connect, scripted):
    assert len(connect(scripted.url).predict_many([PHOTO] * 20, concurrency=3)) == 20
    assert max(scripted.crowds) in (2, 3)


def test_retries_honour_retry_after(connect, scripted, monkeypatch):
    waits, real_sleep = [], asyncio.sleep
    monkeypatch.setattr(time, "sleep", waits.append)
    monkeypatch.setattr(asyncio, "sleep", lambda seconds: real_sleep(0, seconds and waits.append(seconds)))
    scripted.script += 503, 503
    assert connect(scripted.url).predict(PHOTO).accepted
    assert [7 <= wait < 9 for wait in waits] == [True, True]
    scripted.script += 503, 503, 504
    with pytest.raises(oodgate_client.UnavailableError):
        connect(scripted.url, retries=1).predict(PHOTO)
    with pytest.raises(oodgate_client.DeadlineError):
        connect(scripted.url).predict(PHOTO)


def test_keys_and_unreachable_servers(connect, default_server):
    assert connect(default_server.url, api_key="first-key").predict(PHOTO).detector == "auto"
    with pytest.raises(oodgate_client.AuthenticationError):
        connect(default_server.url).predict(PHOTO)
    with pytest.raises(oodgate_client.UnavailableError):
        connect(f"http://127.0.0.1:{free_port()}", retries=0).predict(PHOTO)


@pytest.mark.parametrize("name", ["Prediction", "Explanation", "ClassProbability", "Part", "HeatMap"])
def test_the_types_are_the_servers(server, name):
    def essence(schema):
        if isinstance(schema, dict):
            return {k: essence(v) for k, v in schema.items() if k not in ("title", "description", "default", "$defs")}
        return schema

    ours = getattr(oodgate_client, name).model_json_schema(ref_template="#/components/schemas/{model}")
    assert essence(ours) == essence(server.http.get("/openapi.json").json()["components"]["schemas"][name])


def test_it_imports_nothing_heavy():
    modules = run(sys.executable, "-c", "import sys, oodgate_client; print(*sys.modules)").stdout.split()
    assert not {"torch", "PIL", "numpy", "oodgate"} & set(modules)


def test_it_sends_a_source_and_a_request_id_and_returns_the_id(connect, server):
    client = connect(server.url, source="Tür 1")
    before = [server.metric("oodgate_source_predictions_total", source=name) for name in ("Tür 1", "dock")]
    first, second = client.predict(PHOTO), client.predict(PHOTO, source="dock", request_id="order 7")
    assert (len(first.request_id), second.request_id) == (24, "order 7")
    assert "request_id" not in second.model_dump()
    after = [server.metric("oodgate_source_predictions_total", source=name) for name in ("Tür 1", "dock")]
    assert after == [count + 1 for count in before]
    with pytest.raises(ValueError, match="one line"):
        client.predict(PHOTO, source="a\nb")
