import base64

import numpy as np
import pytest
import tritonclient.http as triton
from tritonclient.utils import InferenceServerException

from helpers import page_of_text, photo, same_score

IMAGES = [photo(1001), page_of_text(0)]


@pytest.fixture
def client(server):
    with triton.InferenceServerClient(f"127.0.0.1:{server.port}") as connected:
        yield connected


def tensor(images, name="image", **options):
    return [triton.InferInput(name, [len(images)], "BYTES").set_data_from_numpy(np.array(images, object), **options)]


def test_health_and_metadata(client):
    assert [client.is_server_live(), client.is_server_ready(), client.is_model_ready("oodgate", "1")] == [True] * 3
    assert not client.is_model_ready("other")
    assert "binary_tensor_data" in client.get_server_metadata()["extensions"]
    assert client.get_model_metadata("oodgate")["inputs"] == [{"name": "image", "datatype": "BYTES", "shape": [-1]}]


def test_infer_at_the_clients_defaults_matches_predict(client, server):
    result = client.infer("oodgate", tensor(IMAGES))
    for index, image in enumerate(IMAGES):
        reply = server.http.post("/predict", content=image).json()
        for name in reply.keys() - {"top"}:
            expected = reply[name].encode() if isinstance(reply[name], str) else same_score(reply[name])
            assert result.as_numpy(name)[index] == expected


def test_json_tensors_and_chosen_outputs(client):
    outputs = [triton.InferRequestedOutput("decision", binary_data=False), triton.InferRequestedOutput("p_value")]
    inputs = tensor([base64.b64encode(image) for image in IMAGES], binary_data=False)
    result = client.infer("oodgate", inputs, outputs=outputs, request_id="seven")
    assert (result.get_response()["id"], result.as_numpy("decision").tolist()) == ("seven", ["accept", "reject"])
    assert (result.as_numpy("p_value").shape, result.as_numpy("label")) == ((2,), None)


@pytest.mark.parametrize(
    ("model", "inputs", "message"),
    [
        ("oodgate", tensor([IMAGES[0], b"junk"]), r"\[415\] unsupported_format: Image 1"),
        ("oodgate", tensor(IMAGES, name="picture"), r"\[400\].*named 'image'"),
        ("oodgate", tensor(IMAGES * 9), r"\[413\]"),
        ("other", tensor(IMAGES), r"\[404\].*only model"),
    ],
)
def test_errors_reach_the_client_as_text(client, model, inputs, message):
    with pytest.raises(InferenceServerException, match=message):
        client.infer(model, inputs)


@pytest.mark.parametrize("compression", ["gzip", "deflate"])
def test_a_compressed_request(client, compression):
    result = client.infer("oodgate", tensor(IMAGES), request_compression_algorithm=compression)
    assert result.as_numpy("decision").tolist() == [b"accept", b"reject"]


@pytest.mark.parametrize("binary", [True, False])
def test_a_tensor_of_pixels_is_refused_by_its_datatype(client, binary):
    pixels = triton.InferInput("input__0", [1, 3, 224, 224], "FP32")
    pixels.set_data_from_numpy(np.zeros(pixels.shape(), np.float32), binary_data=binary)
    with pytest.raises(InferenceServerException, match=r"\[400\].*datatype is FP32.*BYTES"):
        client.infer("oodgate", [pixels])


def test_the_configuration_matches_the_metadata(client):
    config, metadata = client.get_model_config("oodgate", "1"), client.get_model_metadata("oodgate")
    assert (config["max_batch_size"], config["input"]) == (
        0,
        [{"name": "image", "data_type": "TYPE_STRING", "dims": [-1]}],
    )
    assert [output["name"] for output in config["output"]] == [output["name"] for output in metadata["outputs"]]
