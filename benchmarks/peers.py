"""mosec and LitServe serving a bundle's model and score. Started by `compare`, with a Setup in the environment."""

import base64
import io
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import litserve
import mosec
import msgspec
import timm
import torch
from fastapi import Request
from PIL import Image
from torch import Tensor
from torchvision.transforms import v2

from benchmarks.setups import SETUP_VARIABLE, Setup
from oodgate.bundle.reader import Bundle
from oodgate.engine.backends import Needs
from oodgate.engine.devices import resolve_device
from oodgate.engine.runtimes.base import Encoded
from oodgate.engine.selection import checked_engine, scorer_for
from oodgate.model.classifier import Classifier


class Decoder:
    """Files to uint8 images of height x width x 3, by timm's transform or by torchcodec."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        shape = Bundle.open(Path(setup.bundle), verify=False).manifest.preprocessing
        self.transform = timm.data.create_transform(
            (3, shape.height, shape.width), interpolation=shape.interpolation, crop_pct=shape.crop_pct, normalize=False
        )
        resize = v2.Resize(shape.scaled_size[0], v2.InterpolationMode(shape.interpolation))
        self.tensor_transform = v2.Compose([resize, v2.CenterCrop((shape.height, shape.width))])

    def __call__(self, files: list[bytes]) -> list[Tensor]:
        if self.setup.decoder == "pillow":
            images = [self.transform(Image.open(io.BytesIO(file)).convert("RGB")) for file in files]
        else:
            from torchcodec.decoders import decode_jpeg

            images = [self.tensor_transform(image) for image in decode_jpeg(files, device=self.setup.device)]
        return [image.permute(1, 2, 0).contiguous() for image in images]


class Model:
    """What a careful user would write with timm: channels-last, fp16 on a GPU or bf16 on a CPU, and no gradients."""

    def __init__(self, setup: Setup) -> None:
        bundle = Bundle.open(Path(setup.bundle))
        self.manifest, self.device = bundle.manifest, resolve_device(setup.device, "fp32")
        self.bf16 = setup.bf16
        self.calibration = bundle.table.calibration(self.manifest.detector)
        if setup.our_runtime:
            gate = checked_engine(bundle, Needs(device=self.device, batch_size=setup.batch, serving=True, bf16=True))
            self.encode, self.scorer = gate.backend.runtime.encode, gate.scorer
        else:
            classifier = Classifier.from_bundle(bundle)
            self.encode, self.scorer = self.encode_eagerly, scorer_for(bundle, classifier, self.device)
            self.backbone = classifier.backbone.to(self.device)
            self.backbone.cast(torch.float16 if self.device.type == "cuda" else torch.float32)
        torch.set_num_threads(1 if setup.our_runtime else setup.threads)

    def encode_eagerly(self, images: list[Tensor]) -> Encoded:
        with torch.autocast("cpu", torch.bfloat16, enabled=self.bf16):
            return Encoded.of(*self.backbone(torch.stack(images).to(self.device)))

    @torch.inference_mode()
    def __call__(self, images: list[Tensor]) -> list[dict[str, Any]]:
        log_p, scores, *_ = self.scorer(self.encode(images))
        return [
            {
                "class_index": index,
                "label": self.manifest.labels[index],
                "ood_score": score,
                "p_value": self.calibration.p_value(score),
                "decision": "reject" if score >= self.manifest.promise.threshold else "accept",
            }
            for index, score in zip(log_p.argmax(1).tolist(), scores.tolist(), strict=True)
        ]


def _setup() -> Setup:
    return msgspec.json.decode(os.environ[SETUP_VARIABLE], type=Setup)


def _on_one_or_many(work: Callable[[list[Any]], list[Any]], data: Any) -> Any:
    """Both peers pass a list only when they batch."""
    return work(data) if isinstance(data, list) else work([data])[0]


class MosecWorker(mosec.Worker):  # type: ignore[misc]
    """Decodes and runs the model, in one stage."""

    def __init__(self) -> None:
        super().__init__()
        self.decoder, self.model = Decoder(_setup()), Model(_setup())

    def deserialize(self, data: bytes) -> bytes:
        return data

    def forward(self, data: Any) -> Any:
        return _on_one_or_many(lambda files: self.model(self.decoder(files)), data)


class MosecDecodeStage(mosec.Worker):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        torch.set_num_threads(1)
        self.decoder = Decoder(_setup())

    def deserialize(self, data: bytes) -> bytes:
        return data

    def forward(self, data: bytes) -> Any:
        return self.decoder([data])[0].numpy()  # an array pickles faster than a tensor


class MosecModelStage(mosec.Worker):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.model = Model(_setup())

    def forward(self, data: Any) -> Any:
        return _on_one_or_many(lambda arrays: self.model(list(map(torch.from_numpy, arrays))), data)


class LitApi(litserve.LitAPI):  # type: ignore[misc]
    def setup(self, device: str) -> None:
        self.decoder, self.model = Decoder(_setup()), Model(_setup())

    def decode_request(self, request: Request) -> bytes:  # LitServe reads this annotation, and passes the parsed JSON
        return base64.b64decode(request["image"])

    def predict(self, data: Any) -> Any:
        return _on_one_or_many(lambda files: self.model(self.decoder(files)), data)


def main(setup: Setup, port: int) -> None:
    if setup.server == "mosec":
        os.environ.update(
            MOSEC_ADDRESS="127.0.0.1", MOSEC_PORT=str(port), MOSEC_TIMEOUT="120000", MOSEC_LOG_LEVEL="error"
        )
        server = mosec.Server()
        if setup.decode_workers:
            server.append_worker(MosecDecodeStage, num=setup.decode_workers)
        last_stage = MosecModelStage if setup.decode_workers else MosecWorker
        server.append_worker(last_stage, num=setup.workers, max_batch_size=setup.batch, max_wait_time=1)
        server.run()
    else:
        api = LitApi(max_batch_size=setup.batch, batch_timeout=0.001 if setup.batch > 1 else 0)
        server = litserve.LitServer(api, "cpu", 1, setup.workers, timeout=False, fast_queue=True)
        server.run("127.0.0.1", port, max(1, setup.workers // 2), "error", generate_client_file=False)


if __name__ == "__main__":
    main(_setup(), int(os.environ["PORT"]))
