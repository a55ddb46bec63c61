"""The way into every API route: identify the caller, check its role and its rate, and only then read the body."""

import re
import secrets
import time
from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack
from enum import Enum
from typing import Any, ClassVar

import structlog
from fastapi import APIRouter, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from opentelemetry.trace import SpanKind
from starlette.convertors import PathConvertor, register_url_convertor
from starlette.requests import ClientDisconnect

from regie.runtime import tracing
from regie_gateway.auth.callers import Caller
from regie_gateway.gateway import Gateway
from regie_gateway.http import throttle
from regie_gateway.http.body import MAX_VALUES, parse_json, read_body
from regie_gateway.http.context import RequestContext
from regie_gateway.http.paced import Paced
from regie_gateway.http.problems import Problem, explain
from regie_gateway.http.shares import LARGE, Share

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


def router(
    tag: str, access: Access = Access.CALLERS, *, cookie: bool = False, max_values: int = MAX_VALUES
) -> APIRouter:
    """Routes that only these roles reach. With `cookie`, a user token may come in the cookie."""
    route_class = type("Guarded", (GuardedRoute,), {"access": access, "cookie": cookie, "max_values": max_values})
    return APIRouter(tags=[tag], route_class=route_class, generate_unique_id_function=lambda route: route.name)


class GuardedRoute(APIRoute):
    access: ClassVar[Access]
    cookie: ClassVar[bool]
    max_values: ClassVar[int]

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
                response = await _or_problem(self._serve(handle, request, request_id))
                span.set_attribute("http.response.status_code", response.status_code)
            response.raw_headers += [(b"x-request-id", request_id.encode()), (b"x-content-type-options", b"nosniff")]
            write = log.debug if request.method == "GET" and response.status_code < 400 else log.info
            write("request", route=name, status=response.status_code, ms=round((time.monotonic() - began) * 1000, 1))
            return response

        return guarded

    async def _serve(self, handle: Handler, request: Request, request_id: str) -> Response:
        gateway: Gateway = request.app.state.gateway
        caller = await self._let_in(gateway, request)
        counted = self._counted(caller, request)
        await gateway.throttle.before(caller.owner, counted)
        async with AsyncExitStack() as held:
            share = Share(gateway.shares, caller.owner, held)
            context = request.state.context = RequestContext(gateway, caller, request_id, share, request)
            response = await _or_problem(
                _with_body(handle, context, self.max_values) if self.body_field else handle(request)
            )
            await gateway.throttle.after(caller.owner, counted, response.status_code)
            return Paced(response, held.pop_all()) if len(getattr(response, "body", b"")) >= LARGE else response

    async def _let_in(self, gateway: Gateway, request: Request) -> Caller:
        if not gateway.presence.reachable:
            raise Problem("store_unavailable")
        caller = await gateway.auth.identify(request, allow_cookie=self.cookie)
        structlog.contextvars.bind_contextvars(tenant=caller.owner.tenant, key_id=caller.key)
        if caller.role not in self.access.value:
            raise Problem("forbidden", f"This route is for these roles: {', '.join(sorted(self.access.value))}.")
        return caller

    def _counted(self, caller: Caller, request: Request) -> throttle.Counted:
        counted = throttle.counted(self.endpoint)
        resumes = counted is throttle.Counted.REFUSED and request.headers.get("last-event-id", "").strip()
        return throttle.Counted.NONE if caller.is_backend or resumes else counted


async def _with_body(handle: Handler, context: RequestContext, max_values: int) -> Response:
    body = await read_body(context)
    async with context.share.turn(needed=len(body) >= LARGE):
        request = _Parsed(context.request, parse_json(body, max_values))
        del body
        return await handle(request)


async def _or_problem(answer: Coroutine[Any, Any, Response]) -> Response:
    try:
        return await answer
    except ClientDisconnect:
        return Response(status_code=499)
    except RequestValidationError as invalid:  # Its traceback is a cycle, which would keep the body until collected.
        return explain(invalid.with_traceback(None))
    except Exception as error:
        return explain(error)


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
