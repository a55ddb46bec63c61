"""The Python client has a method for every route that a program calls. A new route or method is seen unasked."""

import inspect
import re
from contextlib import suppress
from types import SimpleNamespace

import httpx2

from regie.client import Client, ProblemError, Run
from regie.settings import Settings
from regie_gateway.app import App

FOR_OTHERS = ("/v1/admin/", "/v1/ai-sdk/", "/v1/ag-ui/")
"""The console's routes, and those of frontends that bring their own client. So are all outside /v1."""


async def requests_of_every_method():
    """Each method is called with an `x` for whatever it needs, and is refused."""
    sent = set()

    def refuse(request):
        sent.add((request.method, request.url.path))
        return httpx2.Response(404)

    async with Client("http://127.0.0.1:1", "key", transport=httpx2.MockTransport(refuse)) as client:
        for name, method in inspect.getmembers(client, inspect.ismethod):
            if name.startswith("_") or name == "aclose":
                continue
            parameters = inspect.signature(method).parameters.values()
            needed = [one.name for one in parameters if one.default is one.empty and "VAR" not in one.kind.name]
            answer = method(**dict.fromkeys(needed, "x"))
            with suppress(ProblemError):
                await (
                    answer.finish()
                    if isinstance(answer, Run)
                    else anext(answer)
                    if inspect.isasyncgen(answer)
                    else answer
                )
    return sent


async def test_every_route_has_a_method_and_every_method_a_route():
    described = App(SimpleNamespace(settings=Settings())).openapi()["paths"]
    routes = {
        (method.upper(), re.sub(r"{\w+}", "x", path))
        for path, operations in described.items()
        for method in operations
        if path.startswith("/v1/") and not path.startswith(FOR_OTHERS)
    }
    assert await requests_of_every_method() == routes


def test_every_listing_can_page_by_itself():
    listed = {name.removeprefix("list_") for name in dir(Client) if name.startswith("list_")}
    assert listed and listed <= {name.removeprefix("iter_") for name in dir(Client)}
