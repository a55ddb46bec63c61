import pytest
from playwright.sync_api import expect

expect.set_options(timeout=20_000)


@pytest.fixture
def admin(fleet):
    with fleet.api(role="admin") as admin:
        yield admin


@pytest.fixture
def console(page, admin):
    """The console, opened by a link such as `regie dev` prints. It may raise no error, and ask no other host."""
    faults = []
    page.on("pageerror", lambda error: faults.append(error.stack))
    page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
    page.on("request", lambda request: request.url.startswith(f"{admin.url}/") or faults.append(request.url))
    page.goto(f"{admin.url}/console#key={admin.key}")
    yield page
    assert faults == []
