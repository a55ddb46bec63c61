import shutil

import pytest
from playwright.sync_api import sync_playwright


@pytest.fixture(scope="session")
def browser():
    """Headless Chromium, from PATH."""
    chromium = shutil.which("chromium") or pytest.fail("These tests need chromium on PATH.")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as browser:
        yield browser


@pytest.fixture
def page(browser):
    """A page with cookies and storage of its own."""
    with browser.new_context() as context:
        yield context.new_page()
