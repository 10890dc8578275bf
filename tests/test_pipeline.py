import threading
import time

import pytest
import torch

from helpers import folder_of, photo
from oodgate.api.admission import Admission
from oodgate.bundle.reader import Bundle
from oodgate.engine import decoders
from oodgate.engine.runtimes.choice import runtime_for_bundle
from oodgate.engine.scoring import outcomes
from oodgate.errors import RefusalError
from oodgate.offline.runner import running
from oodgate.service.supervisor import front_count


@pytest.fixture(scope="module")
def runtime(bundle):
    return runtime_for_bundle(Bundle.open(bundle), "cpu")


def scored(runtime, folder):
    paths = sorted(folder_of(folder, map(photo, range(24))).iterdir())
    with running(runtime) as runner:
        return [outcome for _, outcome in runner.files(paths, lambda tasks, out: outcomes(out, [1] * len(tasks)), "")]


def test_running_out_of_memory_splits_the_batch(runtime, tmp_path, monkeypatch):
    expected, real_run, sizes = [outcome.score for outcome in scored(runtime, tmp_path)], runtime.run, []

    def cramped(images):
        sizes.append(len(images))
        time.sleep(0.05)
        if len(images) > 2:
            raise torch.OutOfMemoryError
        return real_run(images)

    monkeypatch.setattr(runtime, "run", cramped)
    assert [outcome.score for outcome in scored(runtime, tmp_path)] == pytest.approx(expected, abs=2e-3)
    assert max(sizes) > 2


def test_a_broken_device_ends_the_run_instead_of_hanging_it(runtime, tmp_path, monkeypatch):
    monkeypatch.setattr(runtime, "run", lambda images: torch.ones(2) @ torch.ones(3))
    with pytest.raises(RuntimeError, match="size"):
        scored(runtime, tmp_path)


def test_a_score_that_is_not_finite_is_an_error(runtime):
    outputs = runtime.run([torch.zeros(128, 128, 3, dtype=torch.uint8)] * 3)
    outputs.scores[:2] = torch.tensor([torch.nan, -torch.inf])
    assert [getattr(outcome, "code", None) for outcome in outcomes(outputs, [1] * 3)] == ["non_finite_score"] * 2 + [
        None
    ]


def test_an_image_that_crashes_its_decoder_fails_alone(runtime, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(
        "import os, PIL.Image as Image\n"
        "usual = Image.open\n"
        "Image.open = lambda file, **k: os.abort() if b'poison' in file.getvalue() else usual(file, **k)\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    decoder = decoders.Decoder(runtime.classifier.preprocessing)
    with pytest.raises(RefusalError, match="crashed"):
        decoder.decode(photo(0) + b"poison")
    assert decoder.decode(photo(0)).shape == (128, 128, 3)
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


@pytest.mark.parametrize("rate", [20, 10_000])
def test_admission_learns_the_engines_rate(monkeypatch, rate):
    now = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    admission = Admission()
    admission.assume(seconds_per_image=1 / 300)
    admission.update(entered=4 * rate)
    for _ in range(300):
        now[0] += 0.1
        admission.update(entered=rate // 10, answered=rate // 10)
    assert admission.expected_wait() == pytest.approx(4, rel=0.05)
    admission.check(1, timeout=10)
    with pytest.raises(RefusalError, match="overloaded"):
        admission.check(1, timeout=7)


def test_process_counts_follow_the_cores():
    assert [front_count("cpu", 2), front_count("cpu", 64), front_count("cuda:1", 16)] == [1, 4, 8]
