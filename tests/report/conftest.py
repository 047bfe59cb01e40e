import pytest
from playwright.sync_api import sync_playwright

from consumer.report.page import write_page
from tests.servers.tools import require


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=require("chromium"))


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a page, and fails if the page asks for anything else or draws a broken shape."""
    page, requests, complaints = browser.new_page(), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    path = tmp_path / "report.html"

    def open_page(html, width=1200):
        write_page(html, path)
        page.set_viewport_size({"width": width, "height": 800})
        page.goto(path.as_uri())
        return page

    yield open_page
    page.close()
    assert set(requests) == {path.as_uri()}
    assert complaints == []
