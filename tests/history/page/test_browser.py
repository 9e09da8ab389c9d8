import shutil

import pytest
from playwright.async_api import async_playwright, expect

from tests.history.page.conftest import HOSTILE

pytestmark = pytest.mark.interop

PATIENCE_MS = 60_000


@pytest.fixture
async def tab():
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    assert program, "This test needs Chromium on the PATH."
    expect.set_options(timeout=PATIENCE_MS)
    async with async_playwright() as playwright:
        flags = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
        async with await playwright.chromium.launch(executable_path=program, args=flags) as browser:
            yield await browser.new_page()


async def test_it_updates_in_place_keeps_names_as_text_and_says_when_it_is_stale(served, tab):
    requests, complaints = [], []
    tab.on("request", lambda request: requests.append(request))
    tab.on("console", lambda message: complaints.append(message.text))
    tab.on("pageerror", lambda error: complaints.append(error))
    await tab.goto(served.url)
    await expect(tab.get_by_role("status")).to_have_text("Live")
    await expect(tab.locator("#holds")).to_contain_text("None.")

    for name in HOSTILE:
        await served.name_everything(name)

    for table in ("#holds", "#open-notices"):
        await expect(names := tab.locator(f"{table} tbody th")).to_have_count(len(HOSTILE))
        assert sorted(await names.all_inner_texts()) == sorted(HOSTILE)
    assert set(HOSTILE) <= set(await tab.locator("figcaption h3").all_text_contents())
    assert await tab.locator("main img, main script").count() == 0
    assert await tab.title() == "Sublet"
    await tab.set_viewport_size({"width": 375, "height": 700})
    assert await tab.evaluate("document.documentElement.scrollWidth") <= 375
    assert complaints == []

    await served.system.stop("page")
    await expect(tab.get_by_role("status")).to_contain_text("Stale")

    assert sum(request.is_navigation_request() for request in requests) == 1
    assert all(request.url.startswith(f"{served.url}/") for request in requests)
