"""The photos and bundles that benchmarks run on, and the options that choose them."""

import argparse
import hashlib
import io
import struct
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from PIL import Image

from benchmarks.servers import OODGATE
from oodgate.bundle.reader import file_hash


def made_up_photo(seed: int, width: int = 500, height: int = 375) -> Image.Image:
    """Noise with the spectrum of a photograph, so that it compresses and decodes like one."""
    rng = np.random.default_rng(seed)
    total = np.zeros((height, width, 3), np.float32)
    for cells in 3, 6, 12, 40, 120, 400:
        layer = Image.fromarray(rng.integers(256, size=(cells, cells, 3), dtype=np.uint8)).resize((width, height))
        total += (np.asarray(layer) - np.float32(127)) * rng.uniform(0.2, 1) / cells**0.25
    return Image.fromarray((total + rng.uniform(90, 160, 3)).clip(0, 255).astype(np.uint8))


def encoded(image: Image.Image, kind: str = "JPEG", **options: Any) -> bytes:
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def sixteen_bit_tiff(image: Image.Image, compression: str | None = None) -> bytes:
    """Its low bytes are noise, as a sensor's are."""
    levels, file = np.asarray(image).astype(np.uint16), io.BytesIO()
    noise = np.random.default_rng(0).integers(256, size=levels.shape, dtype=np.uint16)
    tifffile.imwrite(file, levels << 8 | noise, compression=compression)
    return file.getvalue()


def gif_claiming(screen: int, frame: int) -> bytes:
    """43 bytes that declare a square screen and a square frame of these sides."""
    start = b"GIF89a" + struct.pack("<HHBBB", screen, screen, 0x80, 0, 0) + bytes(6)
    return start + b"!\xf9\x04\x08\0\0\0\0," + struct.pack("<4HB", 0, 0, frame, frame, 0) + b"\x02\x02D\x01\0;"


def save_random_weights(model: str, folder: Path) -> Path:
    """A checkpoint that needs no download. Speed does not depend on the weights."""
    import timm
    import torch

    torch.manual_seed(0)
    torch.save(timm.create_model(model).state_dict(), folder / "random.pt")
    return folder / "random.pt"


def argument_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--model", default="resnet50d.ra2_in1k", help="a timm name")
    parser.add_argument("--pretrained", action="store_true", help="download the weights, instead of using random ones")
    parser.add_argument("--photos", type=Path, help="JPEGs to send; made-up ones otherwise")
    parser.add_argument("--fit-images", type=Path, help="images to fit on; the photos otherwise")
    parser.add_argument("--device", default="auto", help="as for oodgate")
    parser.add_argument(
        "--work", type=Path, default=Path("build/benchmarks"), help="where bundles are kept between runs"
    )
    return parser


@dataclass(frozen=True)
class Inputs:
    options: argparse.Namespace

    def photo_folder(self) -> Path:
        folder: Path = self.options.photos or self.options.work / "photos"
        if not self.options.photos and not folder.exists():
            folder.mkdir(parents=True)
            for seed in range(200):
                made_up_photo(seed).save(folder / f"{seed}.jpg", quality=95)
        return folder

    def photos(self) -> list[bytes]:
        return [path.read_bytes() for path in sorted(self.photo_folder().iterdir())]

    def bundle(self, precision: str = "fp32") -> Path:
        options = self.options
        out: Path = options.work / f"{options.model}-{precision}-{self._fingerprint()}"
        if not out.exists():
            with tempfile.TemporaryDirectory() as scratch:
                source = (
                    [] if options.pretrained else ["--checkpoint", save_random_weights(options.model, Path(scratch))]
                )
                images = ["--images", options.fit_images or self.photo_folder(), "--holdout", "0.4"]
                command = [*OODGATE, "fit", "--model", options.model, *source, *images, "--precision", precision]
                command += [] if options.pretrained else ["--trust-images"]  # they give nearly every image one class
                subprocess.run(
                    list(map(str, [*command, "--only", "epa", "--out", out])), check=True, stdout=subprocess.DEVNULL
                )
        return out

    def _fingerprint(self) -> str:
        """Of all that a bundle depends on: the weights' kind, the fit images, the packages and oodgate's own source."""
        root = Path(__file__).parent.parent
        images = (self.options.fit_images or self.photo_folder()).rglob("*")
        files = sorted([*images, *root.glob("app/**/*.py"), *root.glob("detectors/**/*.py"), root / "constraints.txt"])
        hashes = [(str(file), file_hash(file)) for file in files if file.is_file()]
        return hashlib.sha256(repr((self.options.pretrained, hashes)).encode()).hexdigest()[:12]
