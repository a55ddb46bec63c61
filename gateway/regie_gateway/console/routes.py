"""The console's page and files, and the browser module. They hold no data, so they need no credentials."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse
from fastapi.staticfiles import StaticFiles

router = APIRouter(include_in_schema=False)

_files = StaticFiles(packages=[("regie_gateway.console", "static")])
_POLICY = (
    "default-src 'none'",
    *(f"{kind}-src 'self'" for kind in ("script", "style", "img", "connect")),
    *(f"{directive} 'none'" for directive in ("base-uri", "form-action", "frame-ancestors")),
    "require-trusted-types-for 'script'",  # With no policy allowed, the browser refuses HTML made from strings.
    "trusted-types 'none'",
)
_HEADERS = {
    "content-security-policy": "; ".join(_POLICY),
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "cache-control": "no-cache",
}


@router.get("/console")
async def console_page(request: Request) -> Response:
    return await console_file("index.html", request)


@router.get("/console/")
async def console_with_slash() -> Response:
    """The page's links are relative, so that it works under a proxy's prefix."""
    return RedirectResponse("../console")


@router.get("/console/{name:path}")
async def console_file(name: str, request: Request) -> Response:
    response = await _files.get_response(name, request.scope)
    response.headers.update(_HEADERS)
    return response
