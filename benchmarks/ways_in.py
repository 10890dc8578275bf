"""Images a second through every interface and kind of input, beside a plain timm loop. Also start time and memory."""

import contextlib
import functools
import io
import os
import re
import statistics
import subprocess
import tempfile
import termios
import time
import timeit
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import timm
import torch
import tritonclient.http as triton
from PIL import Image

from benchmarks import load
from benchmarks.inputs import Inputs, argument_parser, encoded, sixteen_bit_tiff
from benchmarks.servers import OODGATE, Oodgate
from oodgate.bundle.reader import Bundle
from oodgate.imaging.decode import decode
from oodgate_client import Client

Figure = tuple[str, float]

_COPIES = 2  # of the photos, for the commands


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
        "16-bit TIFF": load.raw([sixteen_bit_tiff(picture) for picture in pictures]),
        f"12-megapixel JPEG, {np.mean([len(file) for file in large]) / 1e6:.1f} MB": load.raw(large),
        "mix: 8 thumbnails, 8 photos, 3 full HD, one 12-megapixel": load.raw([*small, *photos[:8], *medium, large[0]]),
    }


def seconds_for(action: Callable[[], object]) -> float:
    return timeit.timeit(action, number=1)


def server_figures(inputs: Inputs, loads: dict[str, load.Workload], pictures: list[Image.Image]) -> Iterator[Figure]:
    options = inputs.options
    with Oodgate("--bundle", inputs.bundle(), "--device", options.device, "--timeout", 120) as server:
        yield "start to ready, in seconds", time.monotonic() - server.started
        connections = 4 * server.http.get("/info").json()["runtime"]["batch_size"]
        for name, workload in loads.items():
            result = load.drive(server, workload, connections // workload.images_each, options.seconds)
            if result.failures:
                raise SystemExit(f"{result.failures} requests failed for {name}.")
            yield name, result.rate
        with Client(server.url) as client:
            for name, images in ("bytes", inputs.photos()), ("Pillow images", pictures * 5):
                seconds = seconds_for(functools.partial(client.predict_many, images, concurrency=connections))
                yield f"client `predict_many`, {name}", len(images) / seconds


def on_a_terminal(command: list[object]) -> bytes:
    """Returns what the command draws on standard error. Progress bars are drawn nowhere else."""
    ours, theirs = os.openpty()
    termios.tcsetwinsize(theirs, (24, 120))
    drawn = bytearray()
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=theirs) as process:
        os.close(theirs)
        with contextlib.suppress(OSError):  # which is how a terminal ends
            while piece := os.read(ours, 2**16):
                drawn += piece
    os.close(ours)
    if process.returncode:
        raise SystemExit(drawn.decode(errors="replace"))
    return bytes(drawn)


def command_figures(inputs: Inputs) -> Iterator[Figure]:
    """The rate that each one's first progress bar ends on, and the time besides its passes over the images."""
    bundle, options, photos = inputs.bundle(), inputs.options, inputs.photos() * _COPIES
    model = options.model if options.pretrained else bundle / "model"
    with tempfile.TemporaryDirectory() as folder:
        images = Path(folder, "images")
        images.mkdir()
        for index, photo in enumerate(photos):
            (images / f"{index}.jpg").write_bytes(photo)
        commands: dict[str, tuple[int, list[object]]] = {
            "score": (1, ["--bundle", bundle, images]),
            "compare": (2, [bundle, bundle, "--id", images]),
            "fit": (1, ["--model", model, "--holdout", 0.5, "--images", images, "--out", Path(folder, "bundle")]),
        }
        for name, (passes, arguments) in commands.items():
            command, started = [*OODGATE, name, "--device", options.device, *arguments], time.monotonic()
            progress = on_a_terminal(command)
            rate = float(re.findall(rb"100%[^\r\n]*?([\d.]+)image/s", progress)[0])
            yield f"`oodgate {name}`", rate
            yield f"`oodgate {name}`, seconds besides", time.monotonic() - started - passes * len(photos) / rate


def plain_timm_figures(inputs: Inputs, large: list[bytes]) -> Iterator[Figure]:
    network, photos = timm.create_model(inputs.options.model).eval(), inputs.photos()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    preprocessing = Bundle.open(inputs.bundle()).manifest.preprocessing

    def prepared(file: bytes) -> torch.Tensor:
        return torch.as_tensor(transform(Image.open(io.BytesIO(file)).convert("RGB")))

    def loop(batch: int) -> None:
        for start in range(0, 32, batch):
            network(torch.stack([prepared(photo) for photo in photos[start : start + batch]]))

    def milliseconds_each(prepare: Callable[[bytes], object], files: list[bytes]) -> float:
        return 1000 * seconds_for(lambda: list(map(prepare, files))) / len(files)

    with torch.inference_mode():
        rate = max(32 / seconds_for(functools.partial(loop, batch)) for batch in (1, 4, 16))
    yield "plain timm loop on the CPU, best of batch 1, 4 and 16", rate
    ours = functools.partial(decode, preprocessing=preprocessing)
    for name, files in ("a photo", photos), ("12 megapixels", large):
        yield f"decode and resize {name}, in ms", milliseconds_each(ours, files)
        yield f"{name} by Pillow and timm's transform, in ms", milliseconds_each(prepared, files)


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--seconds", type=int, default=5, help="for each measurement")
    parser.add_argument("--runs", type=int, default=3, help="of which the median is given")
    inputs = Inputs(parser.parse_args())
    photos = inputs.photos()
    pictures = [Image.open(io.BytesIO(photo)).convert("RGB") for photo in photos[:32]]
    large = [enlarged(picture, (4000, 3000)) for picture in pictures[:4]]
    loads, runs = workloads(photos, pictures, large), defaultdict(list)
    for _ in range(inputs.options.runs):
        for figures in (
            server_figures(inputs, loads, pictures),
            command_figures(inputs),
            plain_timm_figures(inputs, large),
        ):
            for name, value in figures:
                runs[name].append(value)
    print(f"| way in | {inputs.options.model} |\n| --- | --- |")
    for name, values in runs.items():
        print(f"| {name} | {statistics.median(values):.1f} |")


if __name__ == "__main__":
    main()
