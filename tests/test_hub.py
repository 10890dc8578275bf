"""A bundle's published weights, when the hub's main branch moves or cannot be reached."""

import hashlib
import http.server
import threading
from types import SimpleNamespace

import msgspec
import pytest
import safetensors.torch
import timm
import torch
from huggingface_hub import constants

from helpers import folder_of, in_process_oodgate, photo
from oodgate.bundle.reader import Bundle
from oodgate.errors import ModelError
from oodgate.model import networks
from oodgate.model.classifier import Classifier

MODEL, FIRST, SECOND = "test_resnet.r160_in1k", "a" * 40, "b" * 40
CONFIG = b'{"architecture": "test_resnet", "pretrained_cfg": {"input_size": [3, 64, 64], "num_classes": 1000}}'


class Hub(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        *_, revision, name = self.path.split("/")
        commit = self.server.main if revision == "main" else revision
        self.server.requests += 1
        content = {"config.json": CONFIG, "model.safetensors": self.server.commits.get(commit)}.get(name)
        self.send_response(200 if content else 404)
        digest = hashlib.sha256(content or b"").hexdigest()
        headers = {"X-Repo-Commit": commit, "ETag": f'"{digest}"', "Content-Length": len(content or b"")}
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        return content

    def do_GET(self):
        self.wfile.write(self.do_HEAD() or b"")


@pytest.fixture
def hub(tmp_path, monkeypatch):
    def weights(seed):
        torch.manual_seed(seed)
        return safetensors.torch.save(timm.create_model(MODEL, zero_init_last=False).state_dict())

    def use_cache(name):
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / name))

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.commits, server.main, server.requests = {FIRST: weights(1), SECOND: weights(2)}, FIRST, 0
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        template = f"http://127.0.0.1:{server.server_port}/{{repo_id}}/resolve/{{revision}}/{{filename}}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        use_cache("first machine")
        yield SimpleNamespace(server=server, use_cache=use_cache)
        server.shutdown()


def opens(record, folder):
    return networks.weights_hash(networks.recorded(record, folder)) == record.weights_sha256


@pytest.mark.parametrize("name", [MODEL, f"hf-hub:timm/{MODEL}", f"hf-hub:timm/{MODEL}@main"])
def test_the_recorded_commit_is_loaded_after_main_has_moved(hub, tmp_path, name):
    record = Classifier.load(name).record
    assert record.hub_commit == f"timm/{MODEL}@{FIRST}"
    hub.server.main = SECOND
    hub.use_cache("second machine")
    assert opens(record, tmp_path)

    assert Classifier.load(name).record.weights_sha256 != record.weights_sha256  # the cache's main has moved too
    hub.server.requests = 0
    as_in_format_1 = msgspec.structs.replace(record, hub_commit="")
    assert (opens(record, tmp_path), opens(as_in_format_1, tmp_path), hub.server.requests) == (True, True, 0)

    hub.use_cache("third machine")
    del hub.server.commits[FIRST]
    with pytest.raises(ModelError, match="--bundle-weights"):
        networks.recorded(record, tmp_path)


def test_cached_weights_with_another_hash_are_named_as_such_offline(hub, tmp_path, monkeypatch):
    record = msgspec.structs.replace(Classifier.load(MODEL).record, weights_sha256="0" * 64)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(ModelError, match="does not hold for other weights"):
        networks.recorded(record, tmp_path)


@pytest.mark.slow
def test_a_bundle_that_carries_its_weights_needs_no_hub(hub, tmp_path):
    images = folder_of(tmp_path / "images", map(photo, range(70)))
    fit = "fit", "--model", MODEL, "--reference", f"hf-hub:timm/{MODEL}@{SECOND}", "--images", images, "--holdout", 0.5
    fit += "--false-alarm-rate", 0.2, "--duplicate-similarity", 1, "--detector", "mahalanobis", "--only", "msp"
    in_process_oodgate(*fit, "--out", tmp_path / "whole")
    in_process_oodgate(*fit, "--no-bundle-weights", "--out", tmp_path / "light")
    in_process_oodgate("calibrate", "--bundle", tmp_path / "light", "--bundle-weights", "--out", tmp_path / "filled")
    light = Bundle.open(tmp_path / "light")
    assert light.manifest.reference.hub_commit == f"timm/{MODEL}@{SECOND}"

    hub.server.commits.clear()
    hub.use_cache("second machine")
    for name in "whole", "filled":
        assert Classifier.from_bundle(Bundle.open(tmp_path / name)).reference_record.bundled
    with pytest.raises(ModelError, match="--bundle-weights"):
        Classifier.from_bundle(light)
