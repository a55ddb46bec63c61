import subprocess
from pathlib import Path

import pytest

HERE = Path(__file__).parent


@pytest.fixture(scope="session")
def bundle():
    """Turns a module's source into a script with its npm packages inside."""

    def bundled(source, *options):
        command = [HERE.parent / "node_modules/.bin/esbuild", "--bundle", "--format=esm", "--loader=jsx", *options]
        return subprocess.run(command, input=source, cwd=HERE, stdout=subprocess.PIPE, text=True, check=True).stdout

    return bundled


@pytest.fixture
def visit(page):
    """Opens an empty page on a gateway's origin, with the globals `gateway` and `token`, and runs a module in it."""
    errors = []
    page.on("pageerror", lambda error: errors.append(error))

    def open_page(user, script="", origin=None):
        page.goto(f"{origin or user.url}/healthz")
        page.set_content("<main></main><output></output>")
        page.evaluate("globals => Object.assign(window, globals)", {"gateway": user.url, "token": user.key})
        page.add_script_tag(content=f"window.loaded = true;\n{script}", type="module")
        page.wait_for_function("() => window.loaded")

    yield open_page
    assert errors == []
