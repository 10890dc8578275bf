"""mosec and LitServe serving a bundle's model and score. Started by `compare`, with a Setup in the environment."""

import base64
import io
import os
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
from oodgate.engine.runtimes.choice import load_detector, resolve_device, runtime_for_bundle
from oodgate.model.classifier import Classifier
from oodgate_detectors.features import Features, Head


class Model:
    """What a careful user would write with timm: channels-last, fp16 on a GPU, and no gradients."""

    def __init__(self, setup: Setup) -> None:
        bundle = Bundle.open(Path(setup.bundle))
        self.setup, self.manifest, self.device = setup, bundle.manifest, resolve_device(setup.device, "fp32")
        self.calibration = bundle.calibration(self.manifest.detector)
        if setup.our_runtime:
            self.runtime = runtime_for_bundle(bundle, setup.device, setup.batch)
        else:
            self.detector = load_detector(bundle, self.manifest.detectors[self.manifest.detector], self.device)
            self.backbone = Classifier.from_bundle(bundle).backbone.to(self.device)
            self.head = Head(self.backbone.head.weight.to(self.device), self.backbone.head.bias.to(self.device))
            self.backbone.dtype = torch.float16 if self.device.type == "cuda" else torch.float32
            self.backbone.network.to(self.backbone.dtype, memory_format=torch.channels_last)
        torch.backends.cudnn.benchmark = False  # batches of every size arrive, and each new one would stall
        torch.set_num_threads(1 if setup.our_runtime else setup.threads)
        shape = self.manifest.preprocessing
        self.transform = timm.data.create_transform(
            (3, shape.height, shape.width), interpolation=shape.interpolation, crop_pct=shape.crop_pct, normalize=False
        )
        resize = v2.Resize(shape.scaled_size[0], v2.InterpolationMode(shape.interpolation))
        self.tensor_transform = v2.Compose([resize, v2.CenterCrop((shape.height, shape.width))])

    def decode(self, files: list[bytes]) -> list[Tensor]:
        if self.setup.decoder == "pillow":
            return [self.transform(Image.open(io.BytesIO(file)).convert("RGB")) for file in files]
        from torchcodec.decoders import decode_jpeg

        return [self.tensor_transform(image) for image in decode_jpeg(files, device=self.device)]

    @torch.inference_mode()
    def __call__(self, files: list[bytes]) -> list[dict[str, Any]]:
        images = [image.permute(1, 2, 0).contiguous() for image in self.decode(files)]
        if self.setup.our_runtime:
            *_, log_p, scores = self.runtime.run(images)
        else:
            pooled, stage, _ = self.backbone(torch.stack(images).to(self.device))
            features = Features(pooled, stage, self.head)
            log_p, scores = features.log_p, self.detector.score(features)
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


class MosecWorker(mosec.Worker):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.model = Model(_setup())

    def deserialize(self, data: bytes) -> bytes:
        return data

    def forward(self, data: Any) -> Any:
        return self.model(data) if isinstance(data, list) else self.model([data])[0]


class LitApi(litserve.LitAPI):  # type: ignore[misc]
    def setup(self, device: str) -> None:
        self.model = Model(_setup())

    def decode_request(self, request: Request) -> bytes:  # LitServe reads this annotation, and passes the parsed JSON
        return base64.b64decode(request["image"])

    def predict(self, data: Any) -> Any:
        return self.model(data) if isinstance(data, list) else self.model([data])[0]


def main(setup: Setup, port: int) -> None:
    if setup.server == "mosec":
        os.environ.update(
            MOSEC_ADDRESS="127.0.0.1", MOSEC_PORT=str(port), MOSEC_TIMEOUT="120000", MOSEC_LOG_LEVEL="error"
        )
        server = mosec.Server()
        server.append_worker(MosecWorker, num=setup.workers, max_batch_size=setup.batch, max_wait_time=1)
        server.run()
    else:
        api = LitApi(max_batch_size=setup.batch, batch_timeout=0.001 if setup.batch > 1 else 0)
        server = litserve.LitServer(api, "cpu", 1, setup.workers, timeout=False, fast_queue=True)
        server.run("127.0.0.1", port, max(1, setup.workers // 2), "error", generate_client_file=False)


if __name__ == "__main__":
    main(_setup(), int(os.environ["PORT"]))
