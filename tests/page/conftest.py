import pytest
from playwright.sync_api import expect

from tests.page import browser

_PATIENCE_MILLISECONDS = 120_000


@pytest.fixture(scope="module")
def chromium():
    """Not for the whole session: while Playwright runs, no other test could start an event loop."""
    if not browser.CHROMIUM:
        pytest.skip("neither chromium-headless-shell nor chromium is installed")
    expect.set_options(timeout=_PATIENCE_MILLISECONDS)
    with browser.chromium() as running:
        yield running


@pytest.fixture
def refusals():
    """The HTTP statuses that a test expects. A browser logs each as an error."""
    return set()


@pytest.fixture
def page(chromium, refusals):
    """Fails its test on an error in the console, and on a request to any other origin."""
    with chromium.new_context(viewport={"width": 1280, "height": 720}) as context:
        context.set_default_timeout(_PATIENCE_MILLISECONDS)
        page = context.new_page()
        messages, requests = [], []
        # The full Chromium also gives hints on style, at the level `verbose`.
        page.on("console", lambda each: each.type == "verbose" or messages.append(each.text))
        page.on("pageerror", lambda error: messages.append(error.stack))
        page.on("request", lambda request: requests.append(request.url))
        yield page
    logged = [f"responded with a status of {status}" for status in refusals]
    assert [text for text in messages if not any(each in text for each in logged)] == []
    assert [url for url in requests if not url.startswith((requests[0], "blob:"))] == []
