import contextlib
import queue
import subprocess
import sys
import threading
import time
from unittest import mock

import pytest
import torch
from benchmarks.inputs import encoded
from PIL import Image

from helpers import TINY_BUNDLE, folder_of, photo
from oodgate.bundle.reader import Bundle
from oodgate.engine import decoders
from oodgate.engine.backends import Needs
from oodgate.engine.devices import CPU
from oodgate.engine.pipeline import Pipeline
from oodgate.engine.readout import outcomes
from oodgate.engine.runner import Runner
from oodgate.engine.runtimes.export_cache import cached_export
from oodgate.engine.scorer import Scores
from oodgate.engine.selection import checked_engine
from oodgate.engine.task import Task, TaskQueue
from oodgate.errors import RefusalError
from oodgate.imaging.header import Header, read_header
from oodgate.model.classifier import Classifier
from oodgate.openvino_core import save_model
from oodgate.service.fronts import front_count


@pytest.fixture(scope="module")
def gate():
    return checked_engine(Bundle.open(TINY_BUNDLE), Needs(device=CPU))


def scores(gate, folder):
    paths = sorted(folder_of(folder, map(photo, range(24))).iterdir())
    with Runner(gate.backend) as runner:
        return list(runner.run(paths, lambda _, encoded: gate.scorer(encoded).ood.tolist()))


def test_running_out_of_memory_splits_the_batch(gate, tmp_path, monkeypatch):
    expected, real_encode, sizes = scores(gate, tmp_path), gate.backend.runtime.encode, []

    def cramped(images):
        sizes.append(len(images))
        time.sleep(0.05)
        if len(images) > 2:
            raise torch.OutOfMemoryError
        return real_encode(images)

    monkeypatch.setattr(gate.backend.runtime, "encode", cramped)
    assert scores(gate, tmp_path) == pytest.approx(expected, abs=2e-3)
    assert max(sizes) > 2


def test_a_broken_device_ends_the_run_instead_of_hanging_it(gate, tmp_path, monkeypatch):
    monkeypatch.setattr(gate.backend.runtime, "encode", lambda images: torch.ones(2) @ torch.ones(3))
    with pytest.raises(RuntimeError, match="size"):
        scores(gate, tmp_path)


def test_a_score_that_is_not_finite_is_an_error():
    results = outcomes(Scores(torch.zeros(3, 2), torch.tensor([torch.nan, -torch.inf, 1]), *torch.zeros(2, 3)), [1] * 3)
    assert [getattr(result, "code", None) for result in results] == ["non_finite_score", "non_finite_score", None]


def test_an_image_that_crashes_its_decoder_fails_alone(gate, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(
        "import os, PIL.Image as Image\n"
        "usual = Image.open\n"
        "Image.open = lambda file, **k: os.abort() if b'poison' in file.getvalue() else usual(file, **k)\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    decoder = decoders.Decoder(gate.backend.classifier.preprocessing)
    with pytest.raises(RefusalError, match="crashed"):
        decoder.decode(photo(0) + b"poison")
    assert decoder.decode(photo(0))[0].shape == (64, 64, 3)
    decoder.close()


def test_the_decode_budget_is_never_exceeded():
    budget, inside, peaks = decoders.MemoryBudget(100), [], []

    def work(size):
        with budget.reserve(size):
            inside.append(min(size, 100))
            peaks.append(sum(inside))
            time.sleep(0.005)
            inside.remove(min(size, 100))

    threads = [threading.Thread(target=work, args=[size]) for size in [30, 60, 500, 10] * 8]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (len(peaks), max(peaks)) == (32, 100)


def test_the_image_that_is_due_first_goes_first():
    tasks = TaskQueue()
    tasks.put(Task(due, b"", Header(1, 1), due=due) for due in (3, 1, 2))
    assert [task.ticket for task in tasks.take(2)] == [1, 2]


def test_large_images_hold_up_no_others(gate, tmp_path):
    large = encoded(Image.new("1", (9000, 9000)), "PNG")
    finished = queue.SimpleQueue()
    sink = mock.Mock(finished=lambda tasks, *_: [finished.put(task.ticket) for task in tasks])
    with contextlib.closing(Pipeline(gate.backend, sink, decoders=1)) as pipeline:
        for name, file in ("large", large), ("large", large), ("small", photo(0)):
            pipeline.submit(Task(name, file, read_header(file)))
        assert [finished.get(timeout=60) for _ in range(3)] == ["small", "large", "large"]


def test_process_counts_follow_the_cores():
    assert [front_count("cpu", 2), front_count("cpu", 64), front_count("cuda:1", 16)] == [1, 4, 8]


FIRST_READS = """
import functools, operator, sys, threading
from oodgate.openvino_core import core

def read(tensor):
    # All in C, so that it holds the GIL until the other thread is asking for it, and then reads.
    steps = start.wait, functools.partial(sum, range(5_000_000)), functools.partial(getattr, tensor, "data")
    list(map(operator.call, steps))

start, model = threading.Barrier(2), core.compile_model(core.read_model(sys.argv[1]), "CPU")
for tensor in [model.create_infer_request().get_input_tensor() for _ in range(2)]:
    threading.Thread(target=read, args=[tensor]).start()
"""


@pytest.mark.slow
def test_lanes_that_start_together_do_not_deadlock_in_openvino(tmp_path):
    save_model(cached_export(Classifier.from_bundle(Bundle.open(TINY_BUNDLE))), tmp_path / "model.xml")
    assert subprocess.run([sys.executable, "-c", FIRST_READS, tmp_path / "model.xml"], timeout=120).returncode == 0
