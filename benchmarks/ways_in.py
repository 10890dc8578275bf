"""Images a second through every interface and kind of input, beside a plain timm loop. Also start time and memory."""

import functools
import io
import re
import subprocess
import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
import tritonclient.http as triton
from PIL import Image

from benchmarks import load
from benchmarks.inputs import Inputs, argument_parser, encoded
from benchmarks.servers import OODGATE, Oodgate
from oodgate.bundle.reader import Bundle
from oodgate.imaging.decode import decode
from oodgate_client import Client

_COPIES = 4  # of the photos, for the commands


def report(name: str, value: str) -> None:
    print(f"| {name} | {value} |", flush=True)


def enlarged(photo: Image.Image, size: tuple[int, int]) -> bytes:
    """With sensor noise, without which it would be far smaller and quicker to decode than a camera's file."""
    noise = np.random.default_rng(0).integers(-7, 8, (size[1], size[0], 1), np.int16)
    return encoded(Image.fromarray((np.asarray(photo.resize(size)) + noise).clip(0, 255).astype(np.uint8)), quality=88)


def workloads(photos: list[bytes], pictures: list[Image.Image], large: list[bytes]) -> dict[str, load.Workload]:
    small = [encoded(picture.resize((160, 120))) for picture in pictures[:8]]
    medium = [enlarged(picture, (1920, 1080)) for picture in pictures[:3]]
    tensors = [triton.InferInput("image", [1], "BYTES").set_data_from_numpy(np.array([p], object)) for p in photos[:32]]
    bodies, lengths = zip(*(triton.InferenceServerClient.generate_request_body([t]) for t in tensors), strict=True)
    same_length = [body for body, length in zip(bodies, lengths, strict=True) if length == lengths[0]]
    return {
        "raw JPEG": load.raw(photos),
        "multipart": load.multipart(photos),
        "base64 JSON": load.base64_json(photos),
        "batches of 8": load.multipart(photos, 8),
        "KServe v2, binary": load.Workload(
            "/v2/models/oodgate/infer", {"Inference-Header-Content-Length": str(lengths[0])}, same_length
        ),
        "`/explain`": load.raw(photos, "/explain"),
        "PNG": load.raw([encoded(picture, "PNG") for picture in pictures]),
        "WebP": load.raw([encoded(picture, "WEBP") for picture in pictures]),
        f"12-megapixel JPEG, {np.mean([len(file) for file in large]) / 1e6:.1f} MB": load.raw(large),
        "mix: 8 thumbnails, 8 photos, 3 full HD, one 12-megapixel": load.raw([*small, *photos[:8], *medium, large[0]]),
    }


def seconds_for(action: Callable[[], object], repeats: int = 1) -> float:
    return float(np.median(timeit.repeat(action, number=1, repeat=repeats)))


def command_rate(command: Callable[[Path], list[object]], photos: list[bytes]) -> str:
    """The rate that its first progress bar ends on, and the time that all else takes."""
    with tempfile.TemporaryDirectory() as folder:
        images = Path(folder, "images")
        images.mkdir()
        for index, photo in enumerate(photos * _COPIES):
            (images / f"{index}.jpg").write_bytes(photo)
        started = time.monotonic()
        progress = subprocess.run(list(map(str, [*OODGATE, *command(images)])), check=True, capture_output=True).stderr
        seconds = time.monotonic() - started
    rate = float(re.findall(rb"100%[^\r\n]*?([\d.]+)image/s", progress)[0])
    return f"{rate:.1f}, and {seconds - _COPIES * len(photos) / rate:.0f} s besides"


def time_client(server: Oodgate, kinds: dict[str, list[Any]], concurrency: int) -> None:
    with Client(server.url) as client:
        for name, images in kinds.items():
            seconds = seconds_for(functools.partial(client.predict_many, images, concurrency=concurrency))
            report(f"client `predict_many`, {name}", f"{len(images) / seconds:.1f}")


def time_commands(bundle: Path, model: object, device: str, photos: list[bytes]) -> None:
    score, fit = ["score", "--bundle", bundle], ["fit", "--model", model, "--holdout", 0.5]
    report("`oodgate score`", command_rate(lambda images: [*score, "--device", device, images], photos))
    report(
        "`oodgate fit`",
        command_rate(
            lambda images: [*fit, "--device", device, "--images", images, "--out", images.parent / "b"], photos
        ),
    )


def time_plain_timm(model: str, bundle: Path, photos: list[bytes], large: list[bytes]) -> None:
    network = timm.create_model(model).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))

    def prepared(file: bytes) -> torch.Tensor:
        return torch.as_tensor(transform(Image.open(io.BytesIO(file)).convert("RGB")))

    def loop(batch: int) -> None:
        for start in range(0, 64, batch):
            network(torch.stack([prepared(photo) for photo in photos[start : start + batch]]))

    with torch.inference_mode():
        rate = max(64 / seconds_for(functools.partial(loop, batch), 3) for batch in (1, 4, 16))
    report("plain timm loop on the CPU, best of batch 1, 4 and 16", f"{rate:.1f}")
    preprocessing = Bundle.open(bundle).manifest.preprocessing
    ours = seconds_for(lambda: [decode(file, preprocessing) for file in large], 5) / len(large)
    theirs = seconds_for(lambda: [prepared(file) for file in large], 5) / len(large)
    report(
        "decode and resize 12 megapixels", f"{1000 * ours:.0f} ms; Pillow with timm's transform {1000 * theirs:.0f} ms"
    )


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--seconds", type=int, default=15, help="for each measurement")
    parser.add_argument("--brief", action="store_true", help="only raw JPEGs and the plain loop")
    options = parser.parse_args()
    inputs = Inputs(options)
    bundle, photos = inputs.bundle(), inputs.photos()
    pictures = [Image.open(io.BytesIO(photo)).convert("RGB") for photo in photos[:32]]
    large = [enlarged(picture, (4000, 3000)) for picture in pictures[:4]]
    loads = list(workloads(photos, pictures, large).items())
    print(f"| way in | {options.model} |\n| --- | --- |")

    with Oodgate("--bundle", bundle, "--device", options.device) as server:
        report("start to ready", f"{time.monotonic() - server.started:.1f} s")
        connections = 4 * server.http.get("/info").json()["runtime"]["batch_size"]
        for name, workload in loads[:1] if options.brief else loads:
            result = load.drive(server, workload, connections // workload.images_each, options.seconds)
            failures = f" ({result.failures} failed)" if result.failures else ""
            report(name, f"{result.rate:.1f}{failures}")
        if not options.brief:
            time_client(server, {"bytes": photos * 3, "Pillow images": pictures * 12}, connections)
    if not options.brief:
        time_commands(bundle, options.model if options.pretrained else bundle / "model", options.device, photos)
    time_plain_timm(options.model, bundle, photos, large)


if __name__ == "__main__":
    main()
