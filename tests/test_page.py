import io
import signal

import numpy as np
import pytest
from benchmarks.inputs import encoded, made_up_photo
from benchmarks.servers import Oodgate
from PIL import Image
from playwright.sync_api import expect

from helpers import FORMATS, TINY_BUNDLE, folder_of, page_of_text, photo, tiny_photo

HAND_OVER = """([kind, bytes]) => {
    const data = new DataTransfer();
    data.items.add(new File([new Uint8Array(bytes)], "given.png"));
    document.body.dispatchEvent(kind === "drop"
        ? new DragEvent(kind, {dataTransfer: data, bubbles: true, cancelable: true})
        : new ClipboardEvent(kind, {clipboardData: data, bubbles: true}));
}"""


def upload(name, content):
    return {"name": name, "mimeType": "image/png", "buffer": content}


def test_picking_images_shows_predictions_with_names_as_text(page, server):
    page.goto(server.url)
    page.set_input_files(
        "#picker", [upload("<i>a.png", photo(1001)), upload("b", page_of_text(0)), upload("c", b"junk")]
    )
    expect(page.locator("h2")).to_contain_text(["Accept: ", "Reject", "No prediction"])
    expect(page.get_by_text("<i>a.png")).to_be_visible()
    expect(page.locator(".accept .classes tr")).to_have_count(5)
    expect(page.locator(".reject .reason")).to_contain_text("stranger than every one of the known images")
    expect(page.locator(".reject svg")).to_contain_text("strange: rejected")
    expect(page.locator(".reject .parts")).to_contain_text("It has features that the known images lack")
    expect(page.locator("#summary")).to_have_text("3 images: 1 accepted, 1 rejected, 1 with no prediction")
    expect(page.locator(".failed")).to_contain_text("Not an image")


@pytest.mark.parametrize("kind", ["drop", "paste"])
def test_dropping_and_pasting(page, server, kind):
    page.goto(server.url)
    page.evaluate(HAND_OVER, [kind, list(page_of_text(0))])
    expect(page.locator("h2")).to_contain_text("Reject")


def test_by_keyboard_on_a_phone_with_a_key_and_no_outside_assets(page, default_server):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.on("filechooser", lambda _: None)  # interception starts some time after the first listener is added
    page.set_viewport_size({"width": 340, "height": 640})
    page.goto(default_server.url)
    for key, status in ("wrong", "not accepted"), ("“first-key”", "quote mark"), ("first-key", "convnext_tiny"):
        expect(page.get_by_label("API key")).to_be_focused()
        page.get_by_label("API key").fill(key)
        page.keyboard.press("Enter")
        expect(page.get_by_role("status")).to_contain_text(status)
        expect(page.locator("#key")).to_have_value("")
    expect(page.locator("#picker")).to_be_focused()
    with page.expect_file_chooser() as chooser:
        page.keyboard.press("Space")
    chooser.value.set_files(upload("a" * 200, page_of_text(0)))
    expect(page.locator("h2")).to_contain_text("Reject")
    expect(page.locator("h2")).to_be_in_viewport(ratio=1)
    page.get_by_text("Details", exact=True).press("Enter")
    expect(page.locator("svg")).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") <= 340
    assert all(url.startswith((default_server.url, "data:")) for url in requests)


def test_previews_are_what_the_model_saw(page, server, data):
    upright = Image.fromarray(np.repeat([[(220, 0, 0)], [(0, 0, 220)]], 100, 0).repeat(200, 1).astype(np.uint8))
    tags = Image.Exif()
    tags[0x0112] = 6
    files = [encoded(upright.rotate(90), "WEBP", exif=tags), encoded(upright, "TIFF")]
    files.append((data / "formats/camera/heic_IMG_5195.HEIC").read_bytes())
    page.goto(server.url)
    page.set_input_files("#picker", [upload(str(number), file) for number, file in enumerate(files)])
    previews = page.get_by_role("img", name="as the model saw it")
    expect(previews).to_have_count(3)
    expect(previews.last).to_have_js_property("naturalWidth", 128)
    for preview in previews.all()[:2]:
        shown = np.asarray(Image.open(io.BytesIO(preview.screenshot())))[10:-10, 10:-10, :3]
        assert shown[[0, 0, -1, -1], [0, -1, 0, -1]].argmax(1).tolist() == [0, 0, 2, 2]


def test_only_a_place_that_stands_out_is_painted(page, default_server, data):
    texture = Image.open(sorted((data / "ood/textures").iterdir())[125]).convert("RGB").resize((256, 256))
    patched = texture.copy()
    patched.paste(made_up_photo(0, 90, 90), (20, 20))
    page.goto(default_server.url)
    page.get_by_label("API key").fill("first-key")
    page.keyboard.press("Enter")
    page.set_input_files("#picker", [upload("a", encoded(texture)), upload("b", encoded(patched))])
    plain, with_patch = page.locator("article").all()
    expect(plain).to_contain_text("strange all over")
    expect(plain.get_by_role("checkbox")).to_be_hidden()
    expect(with_patch.get_by_role("img", name="Heat map")).to_be_visible()
    with_patch.get_by_role("checkbox").press("Space")
    expect(with_patch.get_by_role("img", name="Heat map")).to_be_hidden()


def test_a_dropped_folder_is_opened(page, server, tmp_path):
    folder_of(tmp_path / "day/camera", [photo(1001), page_of_text(0)])
    (tmp_path / "day/.DS_Store").touch()
    (tmp_path / "empty").mkdir()
    page.goto(server.url)
    browser = page.context.new_cdp_session(page)
    dragged = {"items": [], "files": [str(tmp_path / "day"), str(tmp_path / "empty")], "dragOperationsMask": 1}
    for step in "dragEnter", "dragOver", "drop":
        browser.send("Input.dispatchDragEvent", {"type": step, "x": 20, "y": 20, "data": dragged})
    expect(page.locator(".name")).to_have_text(["day/camera/000.jpg", "day/camera/001.jpg", "empty"])
    expect(page.locator("h2")).to_contain_text(["Accept", "Reject", "No prediction"])


def test_it_says_when_the_server_is_away_and_recovers_by_itself(page):
    image, status, patience = upload("a", tiny_photo(1001)), page.get_by_role("status"), {"timeout": 60_000}
    with Oodgate("--bundle", TINY_BUNDLE, "--timeout", 1) as server:
        page.goto(server.url)
        expect(status).to_contain_text("Classifies")
        (front,) = server.processes("api.process")
        server.process.send_signal(signal.SIGSTOP)
        front.suspend()
        page.set_input_files("#picker", image)
        expect(page.locator(".failed")).to_contain_text("no answer in 2 seconds")
        front.resume()
        server.process.send_signal(signal.SIGCONT)
    expect(status).to_contain_text("cannot be reached", **patience)
    page.get_by_role("button", name="Try again").click()
    expect(page.locator(".failed")).to_contain_text("cannot be reached")
    with Oodgate("--bundle", TINY_BUNDLE, port=server.port):
        expect(page.locator("h2")).to_contain_text("Accept", **patience)
        expect(status).to_contain_text("Classifies")


@pytest.mark.parametrize(("fixture", "key"), [("server", None), ("default_server", "first-key")])
def test_the_api_docs_work_with_no_other_host(page, request, tmp_path, fixture, key):
    url, requests = request.getfixturevalue(fixture).url, []
    page.on("request", lambda sent: requests.append(sent.url))
    page.goto(f"{url}/docs")
    page.get_by_text("/predict", exact=True).click()
    expect(page.get_by_role("button", name="Authorize", exact=True)).to_have_count(1 if key else 0)
    if key:
        page.get_by_role("button", name="Authorize", exact=True).click()
        page.get_by_label("auth-bearer-value").fill(key)
        page.get_by_role("button", name="Apply credentials").click()
        page.get_by_role("button", name="Close", exact=True).click()
    page.set_input_files("input[type=file]", upload("a.jpg", photo(1001)))
    page.get_by_role("button", name="Execute").click()
    expect(page.locator(".live-responses-table")).to_contain_text('"decision"')
    assert all(sent.startswith((url, "data:")) for sent in requests)


def test_an_unsure_answer_looks_it_the_classes_are_listed_and_no_verdict_is_covered(page):
    page.set_viewport_size({"width": 340, "height": 500})
    with Oodgate("--bundle", FORMATS / "2-full/bundle") as server:
        page.goto(server.url)
        page.get_by_text("The 3 classes that it knows").click()
        expect(page.get_by_text("red · green · blue")).to_be_visible()
        page.set_input_files("#picker", [upload(str(seed), tiny_photo(seed)) for seed in range(2000, 2012)])
        expect(page.locator(".waiting")).to_have_count(0)
        sure, unsure = (page.locator(f"{kind} h2").first for kind in (".accept:not(.unsure)", ".unsure"))
        expect(unsure).to_contain_text("Accept, but unsure")
        assert len({own.evaluate("heading => getComputedStyle(heading).color") for own in (sure, unsure)}) == 2

        page.evaluate("scrollTo(0, 3000)")
        page.evaluate(HAND_OVER, ["paste", list(page_of_text(0))])
        expect(page.locator("h2").first).to_contain_text("Reject")
        bar, verdict = (page.locator(selector).first.bounding_box() for selector in ("#summary", "h2"))
        assert bar["y"] + bar["height"] <= verdict["y"] < 500
