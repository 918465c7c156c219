"""Drives the page in Chromium, and reads what its canvas shows."""

import contextlib
import shutil

from playwright.sync_api import sync_playwright

CHROMIUM = shutil.which("chromium-headless-shell") or shutil.which("chromium")
REBOUND_NAME = "rebound.test"
_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    f"--host-resolver-rules=MAP {REBOUND_NAME} 127.0.0.1",
]
# Cytoscape keeps its instance on the element that it draws in.
_BOXES = """canvas => canvas._cyreg.cy.nodes().map(box => ({
    label: box.data("label"), classes: box.classes(), ...box.renderedPosition()}))"""


@contextlib.contextmanager
def chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=_FLAGS)


def canvas(page, name="The graph"):
    """Waits until the graph is drawn."""
    found = page.get_by_role("application", name=name)
    found.locator("canvas").first.wait_for()
    return found


def boxes(page, name="The graph"):
    return canvas(page, name).evaluate(_BOXES)


def box_titled(page, title):
    (found,) = (box for box in boxes(page) if title in box["label"].partition("\n")[0].split(" "))
    return found


def click_box(page, title, clicks=1):
    box = box_titled(page, title)
    canvas(page).click(position={"x": box["x"], "y": box["y"]}, click_count=clicks)


def search(page, query):
    """Chooses the first match, and waits for its details."""
    field = page.get_by_role("searchbox")
    field.fill(query)
    field.press("Enter")
    return page.get_by_role("complementary", name="Details")


def upload(page, name, content):
    file = {"name": name, "mimeType": "application/octet-stream", "buffer": content}
    page.get_by_label("Drop a graph here").set_input_files(file)


def open_tab(page, title):
    page.get_by_role("link", name=title, exact=True).click()


def download(page, title):
    """The file's name and its bytes."""
    with page.expect_download() as started:
        page.get_by_role("button", name=f"Download {title}").click()
    return started.value.suggested_filename, started.value.path().read_bytes()


def show(page, server, compilation, place=""):
    page.goto(f"{server.http}/#{compilation['id']}{place}")


def press(page, name):
    """Presses a button by keyboard."""
    page.get_by_role("button", name=name, exact=isinstance(name, str)).first.press("Enter")


def chosen_title(page):
    return page.get_by_label("Details", exact=True).get_by_role("heading", level=2)


def zoom(page):
    return canvas(page).evaluate("canvas => canvas._cyreg.cy.zoom()")
