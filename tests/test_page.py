import pytest
from playwright.sync_api import expect

from helpers import page_of_text, photo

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
    expect(page.locator(".reject svg")).to_contain_text("this image")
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
    for key, status in ("wrong", "not accepted"), ("first-key", "convnext_tiny"):
        expect(page.get_by_label("API key")).to_be_focused()
        page.get_by_label("API key").fill(key)
        page.keyboard.press("Enter")
        expect(page.get_by_role("status")).to_contain_text(status)
    expect(page.locator("#picker")).to_be_focused()
    with page.expect_file_chooser() as chooser:
        page.keyboard.press("Space")
    chooser.value.set_files(upload("a" * 200, page_of_text(0)))
    expect(page.get_by_role("img", name="Heat map")).to_be_visible()
    page.keyboard.press("Tab")
    page.keyboard.press("Space")
    expect(page.get_by_role("img", name="Heat map")).to_be_hidden()
    assert page.evaluate("document.documentElement.scrollWidth") <= 340
    assert all(url.removeprefix("blob:").startswith(default_server.url) for url in requests)
