"""The way into every API route: identify the caller, check its role, and only then read the body."""

import re
import secrets
import time
from collections.abc import Callable, Coroutine
from enum import Enum
from typing import Any, ClassVar

import structlog
from fastapi import APIRouter, Request, Response
from fastapi.routing import APIRoute
from opentelemetry.trace import SpanKind
from starlette.convertors import PathConvertor, register_url_convertor
from starlette.requests import ClientDisconnect

from regie.runtime import tracing
from regie_gateway.gateway import Gateway
from regie_gateway.http.body import read_json
from regie_gateway.http.context import RequestContext
from regie_gateway.http.problems import Problem, explain

log = structlog.get_logger()

Handler = Callable[[Request], Coroutine[Any, Any, Response]]
_REQUEST_ID = re.compile(r"[\w.:-]{1,64}", re.ASCII)


class _AnyName(PathConvertor):
    """`{id:name}` in a route: a name that a caller chose, which may hold slashes and line breaks."""

    regex = "(?s:.*)"


register_url_convertor("name", _AnyName())


class Access(Enum):
    """The roles that may call a route."""

    CALLERS = frozenset({"user", "backend", "admin"})
    BACKENDS = frozenset({"backend", "admin"})
    ADMINS = frozenset({"admin"})
    MONITORS = frozenset({"monitor", "admin"})


def router(tag: str, access: Access = Access.CALLERS, *, cookie: bool = False) -> APIRouter:
    """Routes that only these roles reach. With `cookie`, a user token may come in the cookie."""
    route_class = type("Guarded", (GuardedRoute,), {"access": access, "cookie": cookie})
    return APIRouter(tags=[tag], route_class=route_class, generate_unique_id_function=lambda route: route.name)


class GuardedRoute(APIRoute):
    access: ClassVar[Access]
    cookie: ClassVar[bool]

    def __init__(self, *args: Any, openapi_extra: dict[str, Any] | None = None, **kwargs: Any) -> None:
        security = [{scheme: ()} for scheme in (("bearer", "cookie") if self.cookie else ("bearer",))]
        extra = {"security": security, "x-roles": sorted(self.access.value), **(openapi_extra or {})}
        super().__init__(*args, openapi_extra=extra, **kwargs)

    def get_route_handler(self) -> Handler:
        handle = super().get_route_handler()

        async def guarded(request: Request) -> Response:
            given = request.headers.get("x-request-id", "")
            request_id = given if _REQUEST_ID.fullmatch(given) else secrets.token_hex(8)
            structlog.contextvars.clear_contextvars()
            structlog.contextvars.bind_contextvars(request_id=request_id)
            # The route's pattern stands for the URL, which can hold a prompt or a user's name.
            name, began = f"{request.method} {self.path_format}", time.monotonic()
            about = {"http.request.method": request.method, "http.route": self.path_format}
            with tracing.span(name, {**about}, parent=request.headers.get("traceparent"), kind=SpanKind.SERVER) as span:
                try:
                    response = await handle(await self._let_in(request, request_id))
                except ClientDisconnect:
                    response = Response(status_code=499)
                except Exception as error:
                    response = explain(error)
                span.set_attribute("http.response.status_code", response.status_code)
            response.raw_headers += [(b"x-request-id", request_id.encode()), (b"x-content-type-options", b"nosniff")]
            write = log.debug if request.method == "GET" and response.status_code < 400 else log.info
            write("request", route=name, status=response.status_code, ms=round((time.monotonic() - began) * 1000, 1))
            return response

        return guarded

    async def _let_in(self, request: Request, request_id: str) -> Request:
        gateway: Gateway = request.app.state.gateway
        if not gateway.presence.reachable:
            raise Problem("store_unavailable")
        caller = await gateway.auth.identify(request, allow_cookie=self.cookie)
        structlog.contextvars.bind_contextvars(tenant=caller.owner.tenant, key_id=caller.key)
        if caller.role not in self.access.value:
            raise Problem("forbidden", f"This route is for these roles: {', '.join(sorted(self.access.value))}.")
        request.state.context = RequestContext(gateway, caller, request, request_id)
        if not self.body_field:
            return request
        return _Parsed(request, await read_json(request, caller, gateway.settings.max_body_bytes))


class _Parsed(Request):
    """Hands FastAPI a body that has been read as JSON, whatever its Content-Type said."""

    def __init__(self, request: Request, value: Any) -> None:
        headers = [(b"content-type", b"application/json"), *request.scope["headers"]]
        super().__init__({**request.scope, "headers": headers})
        self._value = value

    async def body(self) -> bytes:
        return b"..."

    async def json(self) -> Any:
        return self._value
