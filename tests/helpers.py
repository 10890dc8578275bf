import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from benchmarks.inputs import encoded, made_up_photo
from benchmarks.servers import OODGATE
from click.testing import CliRunner
from huggingface_hub import hf_hub_download
from PIL import Image

from oodgate.cli import main
from oodgate.engine.backends import Needs
from oodgate.engine.devices import CPU
from oodgate.engine.selection import backend_for_calibrating
from oodgate.synthetic import probes

ROOT = Path(__file__).parent.parent
FORMATS = ROOT / "tests/formats"
TINY_BUNDLE = FORMATS / "2/bundle"  # a whole bundle of a tiny model, which needs no download
SMALL_MODEL = "resnet18.a1_in1k"


def program(name):
    return shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin") or pytest.skip(f"{name} is not installed")


def run(*command, ok=True, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=900, **options)
    assert (result.returncode == 0) == ok, result.stdout[-3000:] + result.stderr[-3000:]
    return result


def oodgate(*arguments, ok=True, **options):
    result = run(*OODGATE, *arguments, ok=ok, **options)
    assert "Traceback" not in result.stderr, result.stderr
    return result


def cpu_backend(classifier):
    return backend_for_calibrating(classifier, Needs(device=CPU))


def photo(seed):
    """In-distribution for the `bundle` fixture, which is made from seeds under 1,000."""
    return encoded(made_up_photo(seed, 200, 150), quality=90)


def tiny_photo(seed):
    """In-distribution for TINY_BUNDLE, whose three classes are tints. It was made from seeds under 1,000."""
    pixels = np.asarray(made_up_photo(seed, 80, 72)).astype(int)
    pixels[..., seed % 3] += 45
    return encoded(Image.fromarray(pixels.clip(0, 255).astype(np.uint8)), quality=90)


def page_of_text(seed):
    return encoded(Image.fromarray(probes.text(np.zeros((150, 200, 3), np.uint8), np.random.default_rng(seed))), "PNG")


def folder_of(folder, images):
    folder.mkdir(parents=True, exist_ok=True)
    for index, image in enumerate(images):
        (folder / f"{index:03}.jpg").write_bytes(image)
    return folder


def error_of(response):
    return response.status_code, response.json()["error"]["code"]


def same_score(value):
    return pytest.approx(value, abs=2e-3)


def in_process_oodgate(*arguments, ok=True):
    """As `oodgate`, without the seconds that a new process takes to import torch."""
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert (result.exit_code == 0) == ok, result.output
    return result


def downloaded(model):
    try:
        hf_hub_download(f"timm/{model}", "model.safetensors")
    except OSError as error:
        pytest.skip(f"the weights of {model} cannot be downloaded: {error}")
    return model
