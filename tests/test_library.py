"""`import oodgate`, as a user's program would use it."""

import gc
import io
import itertools
import json
import pickle
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
import timm
from PIL import Image

import oodgate
from helpers import FORMATS, ROOT, TINY_BUNDLE, folder_of, page_of_text, run, same_score, tiny_photo
from oodgate.bundle.reader import Bundle
from oodgate.model.backbone import Backbone

PHOTO = tiny_photo(1000)


@pytest.fixture(scope="module")
def gate():
    with oodgate.Gate.load(TINY_BUNDLE, device="cpu") as loaded:
        yield loaded


def opened(file):
    return Image.open(io.BytesIO(file))


def decoders():
    return {child.pid for child in psutil.Process().children() if "oodgate.imaging.worker" in child.cmdline()}


@pytest.mark.parametrize("file", [PHOTO, page_of_text(0)], ids=["accepted", "rejected"])
def test_every_form_of_an_image_gets_the_servers_reply(gate, app, tmp_path, file):
    served = app.post("/predict", content=file).json()
    (tmp_path / "photo").write_bytes(file)
    forms = tmp_path / "photo", str(tmp_path / "photo"), file, bytearray(file), opened(file), np.asarray(opened(file))
    for prediction in map(gate.predict, forms):
        assert prediction.ood_score == same_score(served["ood_score"])
        assert prediction.decision == served["decision"]
        assert prediction.top[0].label == served["label"]
        assert prediction.model_dump(exclude_none=True).keys() == served.keys()


@pytest.mark.parametrize("mode", ["L", "P", "RGBA", "I;16", "turned"])
def test_an_image_in_memory_scores_as_its_file_does(gate, mode):
    image, exif, file = opened(PHOTO), Image.Exif(), io.BytesIO()
    if mode == "turned":
        exif[0x0112] = 6
    elif mode == "I;16":
        image = Image.fromarray(np.asarray(image.convert("L")).astype(np.uint16) * 257)
    else:
        image = image.convert(mode)
    image.save(file, "PNG", exif=exif)
    assert gate.predict(opened(file.getvalue())).ood_score == same_score(gate.predict(file.getvalue()).ood_score)


def test_a_bad_image_keeps_its_place_and_ends_nothing(gate):
    pixels = np.asarray(opened(PHOTO))
    bad = b"", "missing.jpg", None, pixels / 255, pixels.transpose(2, 0, 1), pixels[:0], opened(PHOTO[:1500])
    replies = list(gate.predict_many(item for image in bad for item in (image, PHOTO)))
    assert [bool(reply.error) for reply in replies] == [True, False] * len(bad)
    with pytest.raises(oodgate.RefusalError) as refusal:
        gate.predict(b"")
    assert pickle.loads(pickle.dumps(refusal.value)).code == "empty_image"


def test_an_endless_camera_that_reuses_its_buffer_is_read_lazily_and_in_order(gate):
    frames = [np.asarray(opened(tiny_photo(seed))) for seed in range(7)]
    buffer = np.empty_like(frames[0])

    def camera():
        for frame in itertools.cycle(frames):
            buffer[:] = frame
            yield buffer

    scores = [reply.ood_score for reply in itertools.islice(gate.predict_many(camera()), 70)]
    assert scores == same_score([gate.predict(frame).ood_score for frame in frames] * 10)


def test_threads_each_get_their_own_answer(gate):
    asked = [(tiny_photo(seed), 1 + seed % 3) for seed in range(60)]
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda pair: gate.predict(pair[0], top=pair[1]), asked))
    assert [len(reply.top) for reply in replies] == [top for _, top in asked]
    assert [reply.ood_score for reply in replies] == same_score([gate.predict(file).ood_score for file, _ in asked])


@pytest.mark.parametrize(
    "mistake",
    [
        lambda gate: oodgate.Gate.load("no-such-bundle"),
        lambda gate: oodgate.Gate.load(TINY_BUNDLE, device="gpu"),
        lambda gate: gate.predict(PHOTO, top=0),
        lambda gate: gate.predict(PHOTO, false_alarm_rate=1e-6),
        lambda gate: gate.predict_many("folder"),
        lambda gate: gate.predict_many(np.asarray(opened(PHOTO))),
        lambda gate: oodgate.calibrate(TINY_BUNDLE, out="/proc/bundle"),
        lambda gate: oodgate.calibrate(TINY_BUNDLE, out="new", false_alarm_rat=0.1),
        lambda gate: oodgate.fit("resnet18", images=ROOT, holdout=0.5, detector="best", out="new"),
        lambda gate: oodgate.evaluate(TINY_BUNDLE, id=ROOT),
        lambda gate: oodgate.compare(TINY_BUNDLE, "no-such-bundle", id=ROOT),
    ],
)
def test_a_mistake_raises_our_own_error(gate, mistake):
    with pytest.raises(oodgate.OodgateError):
        mistake(gate)


def test_a_dropped_gate_leaves_no_process_and_a_closed_one_says_so():
    before = decoders()
    dropped, closed = oodgate.Gate.load(TINY_BUNDLE), oodgate.Gate.load(TINY_BUNDLE)
    assert dropped.predict(PHOTO).decision == closed.predict(PHOTO).decision
    closed.close()
    del dropped
    gc.collect()
    assert decoders() == before
    with pytest.raises(oodgate.OodgateError, match="closed"):
        closed.predict(PHOTO)


def test_a_copy_never_answers_for_a_bundle_that_has_been_replaced(tmp_path):
    folder = shutil.copytree(TINY_BUNDLE, tmp_path / "bundle")
    copy = pickle.loads(pickle.dumps(oodgate.Gate.load(folder)))
    oodgate.calibrate(folder, false_alarm_rate=0.2, out=folder, force=True)
    with pytest.raises(oodgate.OodgateError, match="replaced"):
        copy.predict(PHOTO)


SCRIPT = """
import itertools, json, multiprocessing, sys
import oodgate, psutil
from PIL import Image

assert "torch" not in sys.modules
limit, gate = Image.MAX_IMAGE_PIXELS, oodgate.Gate.load(sys.argv[1])
assert Image.MAX_IMAGE_PIXELS == limit

def work(copy, path):
    return copy.predict(path).ood_score, gate.predict(path).ood_score, len(psutil.Process().children())

here = gate.predict(sys.argv[2]).ood_score
with multiprocessing.get_context("fork").Pool(1) as pool:
    there = pool.starmap_async(work, [(gate, sys.argv[2])] * 6, 1).get(120)
unfinished = gate.predict_many(itertools.repeat(sys.argv[2]))
next(unfinished)
print(json.dumps([here, there, [child.pid for child in psutil.Process().children()]]))
"""


@pytest.mark.slow
def test_a_script_with_no_main_guard_shares_its_gate_with_a_pool(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    result = run(sys.executable, "-W", "ignore", tmp_path / "script.py", TINY_BUNDLE, FORMATS / "2/image.png")
    here, there, children = json.loads(result.stdout)
    assert [score for *scores, _ in there for score in scores] == same_score([here] * 12)
    assert {count for *_, count in there} == {len(children)}  # it loaded once
    assert not any(map(psutil.pid_exists, children))
    assert result.stderr == ""


def test_the_jobs_return_results_and_print_nothing(tmp_path, capfd):
    known = folder_of(tmp_path / "known", map(tiny_photo, range(2000, 2150)))
    sets = {"id": str(folder_of(tmp_path / "test", map(tiny_photo, range(3000, 3040))))}
    sets["ood"] = {"text": folder_of(tmp_path / "text", map(page_of_text, range(20)))}
    options = {"holdout": 0.5, "only": ["msp"], "duplicate_similarity": 1, "option": {"dim": 8}}
    first = oodgate.fit(TINY_BUNDLE / "model", images=known, out=tmp_path / "first", **options)
    second = oodgate.calibrate(first, false_alarm_rate=0.2, out=str(tmp_path / "second"))
    assert second.threshold < first.threshold
    assert oodgate.Gate.load(second).predict(PHOTO).threshold == second.threshold

    evaluation = oodgate.evaluate(second, **sets, json=tmp_path / "new/figures.json")
    assert evaluation.caught["text"].low > evaluation.false_alarms.high
    assert json.loads((tmp_path / "new/figures.json").read_text()) == evaluation.figures
    assert oodgate.compare(first, first, **sets).worse_at == []
    printed = capfd.readouterr()
    assert printed.out == ""
    assert "%|" not in printed.err  # there is no terminal to draw a bar on


def test_a_backbone_leaves_its_network_as_it_was():
    network = timm.create_model("test_resnet")
    Backbone("test_resnet", network, Bundle.open(TINY_BUNDLE).manifest.preprocessing)
    assert network.training
    assert all(parameter.requires_grad for parameter in network.parameters())
    assert not any(module._forward_hooks or module._forward_pre_hooks for module in network.modules())


@pytest.mark.slow
def test_the_ray_example_scores_a_folder(gate, tmp_path, monkeypatch):
    pytest.importorskip("ray", reason="Ray is not installed")
    from pyarrow import parquet

    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # which keeps a local Ray on loopback
    images = folder_of(tmp_path / "images", [b"broken", *map(tiny_photo, range(20))])
    run(sys.executable, ROOT / "examples/score_with_ray.py", TINY_BUNDLE, images, tmp_path / "out", 1)
    rows = {row["path"]: json.loads(row["reply"]) for row in parquet.read_table(tmp_path / "out").to_pylist()}
    assert rows.pop(str(images / "000.jpg"))["error"]["code"] == "unsupported_format"
    assert len(rows) == 20
    for path, reply in rows.items():
        assert reply["ood_score"] == same_score(gate.predict(path).ood_score)


def test_a_bundle_that_has_run_here_starts_without_timm_and_a_damaged_cache_is_made_again(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    (tmp_path / "photo").write_bytes(PHOTO)
    program = (
        "import sys, oodgate; print(oodgate.Gate.load(sys.argv[1]).predict(sys.argv[2]).ood_score);"
        "import oodgate.reviewing.review, oodgate.teaching.teach, oodgate.evaluation.evaluate;"
        "print('timm' in sys.modules)"
    )

    def start():
        score, built = run(sys.executable, "-c", program, TINY_BUNDLE, tmp_path / "photo").stdout.split()
        return float(score), built

    score, _ = start()
    assert start() == (same_score(score), "False")
    (head,) = tmp_path.rglob("head.safetensors")
    head.write_bytes(head.read_bytes()[:-64] + bytes(64))
    assert start() == (same_score(score), "True")
