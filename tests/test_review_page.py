"""`oodgate review` as a real process, in a real browser."""

import base64
import contextlib
import csv
import io
import re
import subprocess

import httpx
import psutil
import pytest
from benchmarks.inputs import encoded
from benchmarks.servers import OODGATE, Oodgate, wait_for
from PIL import Image, ImageFilter

from helpers import tiny_photo
from oodgate.bundle.reader import Bundle
from oodgate_client import Client
from teaching import hazy, saved, traffic

MARKUP = "<img src=x onerror=alert(1)>"


@contextlib.contextmanager
def reviewing(bundle, images, answers, *options):
    given = "--bundle", bundle, "--images", images, "--answers", answers, *options
    with subprocess.Popen([*OODGATE, "review", *given], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip(), process
        finally:
            process.terminate()
    assert process.returncode == 0


def rows_of(answers):
    text = answers.read_text() if answers.exists() else ""
    return {row["path"].rpartition("/")[2]: (row["belongs"], row["label"]) for row in csv.DictReader(io.StringIO(text))}


def names_on(page):
    page.wait_for_selector("main li")
    return [card.get_attribute("data-name") for card in page.locator("main li").all()]


def until_the_tally_is(page, text):
    page.locator("#tally").filter(has_text=re.compile(text)).wait_for()


def until_another_screen(page, names):
    page.locator(f"main li[data-name='{names[0]}']").wait_for(state="detached")


def test_by_keyboard_with_undo_and_a_restart(teachable, week, tmp_path, page):
    answers = tmp_path / "answers.csv"
    with reviewing(teachable, week.images, answers) as (address, _):
        page.goto(address)
        first = names_on(page)
        assert len(first) == 20
        page.keyboard.type("ny")
        until_the_tally_is(page, "1 found in 2 answers")
        assert rows_of(answers) == {first[0]: ("no", ""), first[1]: ("yes", "")}

        page.keyboard.press("u")
        until_the_tally_is(page, "1 found in 1 answer")
        page.keyboard.press("ArrowLeft")
        page.keyboard.type(f"l{MARKUP}\n")
        page.get_by_text(f"✗ {MARKUP}").wait_for()
        page.keyboard.press("z")
        page.wait_for_function("() => document.querySelector('#zoom img').naturalWidth === 1280")
        page.locator("#zoom input").fill("purple")
        page.locator("#zoom .yes").press("Enter")
        page.locator("#zoom").get_by_text("no class is named 'purple'").wait_for()
        page.locator("#zoom input").fill("red")
        page.keyboard.press("Enter")
        until_the_tally_is(page, "1 found in 2 answers")
        page.locator("#zoom").wait_for(state="hidden")
        assert rows_of(answers) == {first[0]: ("no", MARKUP), first[1]: ("yes", "red")}

        page.keyboard.press("r")
        until_another_screen(page, first)
        assert rows_of(answers).keys() == set(first)
        page.keyboard.press("u")
        until_the_tally_is(page, "in 2 answers")
        page.get_by_text(f"✗ {MARKUP}").wait_for()
        assert names_on(page) == first
        page.keyboard.press("Shift+Y")
        until_the_tally_is(page, f"0 found in {page.locator('section').first.locator('li').count()} answers")

    page.keyboard.press("n")
    page.get_by_text("so that was not saved").first.wait_for()
    with reviewing(teachable, week.images, answers) as (address, _):
        page.goto(address)
        assert not set(names_on(page)) & rows_of(answers).keys()
        until_the_tally_is(page, f"in {len(rows_of(answers))} answers")


def test_on_a_phone_until_more_answers_no_longer_help_and_then_teach(teachable, tmp_path, page):
    ordinary = Image.open(io.BytesIO(tiny_photo(7)))
    faults = {"dark": ordinary.point(lambda level: level // 6), "blurred": ordinary.filter(ImageFilter.GaussianBlur(6))}
    images = saved(
        traffic(tmp_path / "sample", 1000, 180, 20), {f"hazy-{n}.png": encoded(i, "PNG") for n, i in faults.items()}
    )
    page.set_viewport_size({"width": 360, "height": 740})
    causes = {}
    with reviewing(teachable, images, tmp_path / "answers.csv") as (address, _):
        page.goto(address)
        while (names := names_on(page)) and "help little" not in page.inner_text("#advice"):
            assert page.evaluate("document.documentElement.scrollWidth") <= 360
            for card, name in zip(page.locator("main li").all(), names, strict=True):
                causes[name] = card.locator(".cause").text_content()
                if name.startswith("hazy"):
                    card.locator(".picture").click()
            page.locator("#rest-yes").dblclick()
            until_another_screen(page, names)
        page.get_by_role("button", name="Teach").click()
        page.get_by_text("of the unknown images in this traffic").wait_for()
    answered = rows_of(tmp_path / "answers.csv")
    assert answered == {name: ("no" if name.startswith("hazy") else "yes", "") for name in causes}
    assert Bundle.open(tmp_path / "live-taught").manifest.samples.taught == len(answered) < 160
    assert (causes["hazy-dark.png"], causes["hazy-blurred.png"]) == ("dark", "blurred")
    assert sum(bool(cause) for name, cause in causes.items() if name.startswith("known")) <= 0.1 * len(causes)


def test_only_the_token_opens_it_and_only_images_under_review_are_served(teachable, week, tmp_path):
    options = "--for", "calibration", "--out", tmp_path / "next"
    with reviewing(teachable, week.images, tmp_path / "answers.csv", *options) as (address, process):
        root, _, query = address.partition("?")
        listening = [own.laddr.ip for own in psutil.Process(process.pid).net_connections() if own.status == "LISTEN"]
        assert set(listening) <= {"127.0.0.1"}
        assert root.startswith("http://127.0.0.1:")
        for path in "", "screen", "answers", "finish", "images/0":
            assert {httpx.post(f"{root}{path}{end}", json=[]).status_code for end in ("", "?token=é")} == {403}

        with httpx.Client(base_url=root, params=query, timeout=60) as http:
            rows = {card["row"] for group in http.post("screen", json=[]).json()["groups"] for card in group}
            assert {row for row in range(-1, 70) if http.get(f"images/{row}").is_success} == rows
            assert http.get("images/..%2f..%2fanswers.csv").is_client_error
            assert http.post("answers", json=[{"row": 399, "belongs": True}]).status_code == 422
            assert "Answer some" in http.post("finish").json()["problem"]
            while cards := [card for group in http.post("screen", json=[]).json()["groups"] for card in group]:
                http.post("answers", json=[{"row": card["row"], "belongs": "known" in card["name"]} for card in cards])
            assert http.post("finish").json()["path"] == str(tmp_path / "next")
    assert Bundle.open(tmp_path / "next").manifest.promise.n > 200


@pytest.mark.slow
def test_the_folders_of_a_running_server_teach_it_though_it_evicts(week, tmp_path):
    sample, answers = tmp_path / "kept/sample", tmp_path / "answers.csv"
    keeping = "--sample-dir", sample, "--sample-rate", 1, "--capture-dir", tmp_path / "kept/rejected"
    with (
        Oodgate("--bundle", week.taught.path, *keeping, "--capture-bytes", 400_000) as server,
        Client(server.url) as api,
    ):

        def send(seeds):
            replies = [api.predict(hazy(seed)) for seed in seeds]
            wait_for(lambda: server.metric("oodgate_captures_total", kind="sample") == seeds.stop - 6000)
            return replies

        names = [reply.resembles for reply in send(range(6000, 6030))]
        assert set(names) == {"haze", None}

        with reviewing(week.taught.path, tmp_path / "kept", answers) as (address, _), httpx.Client(timeout=60) as http:
            http.base_url, _, http.params = address.partition("?")
            rows = [card["row"] for group in http.post("screen", json=[]).json()["groups"] for card in group]
            send(range(6030, 6200))
            http.post("answers", json=[{"row": row, "belongs": False} for row in rows]).raise_for_status()
            assert not any(sample.glob(min(rows_of(answers), key=lambda name: not name.startswith("sample"))))
            for group in http.post("screen", json=[]).json()["groups"]:
                assert all(http.get(f"images/{card['row']}").is_success for card in group)
            assert "100 answers, 20 of them new" in dict(http.post("finish").json()["lines"])["Taught"]

        tensor = {"name": "image", "datatype": "BYTES", "shape": [30]}
        data = [base64.b64encode(hazy(seed)).decode() for seed in range(6000, 6030)]
        reply = server.http.post("/v2/models/oodgate/infer", json={"inputs": [tensor | {"data": data}]}).json()
        assert (reply["outputs"][-1]["name"], reply["outputs"][-1]["data"]) == ("resembles", [n or "" for n in names])
