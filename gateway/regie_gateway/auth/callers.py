"""Who is calling: a backend with an API key, or a browser with a user token or its identity provider's JWT."""

import time
from dataclasses import dataclass, field
from typing import Any, Literal

from fastapi import Request

from regie.db.credentials import ApiKey, Grant, Role, get_grant, get_key
from regie.live.records import Owner, Run
from regie.store import Store, credentials
from regie.store.credentials import KEY_PREFIX, TOKEN_PREFIX
from regie_gateway.auth.cache import CredentialCache
from regie_gateway.auth.identity_provider import IdentityProvider
from regie_gateway.http.problems import Problem
from regie_gateway.http.requests import MAX_NAME

COOKIE = "regie_token"


@dataclass(frozen=True)
class Caller:
    owner: Owner
    role: Role | Literal["user"]
    key: str
    """The id of the API key behind it."""
    claims: dict[str, Any] = field(default_factory=dict)
    agents: list[str] | None = None

    @property
    def is_backend(self) -> bool:
        return self.role != "user"

    def may_use(self, agent: str) -> bool:
        return self.agents is None or agent.lower() in self.agents

    def agents_among(self, wanted: str | None) -> list[str] | None:
        """The agents that a listing may show, in lower case, if it asks for one or the caller may not use all."""
        return self.agents if wanted is None else [wanted.lower()] if self.may_use(wanted) else []

    def may_list(self, user: str | None) -> bool:
        return user is None or self.owner.user in (None, user)

    def reaches(self, run: Run) -> bool:
        """A browser reaches no sub-agent's run, whose text has passed none of its parent's hooks."""
        is_theirs = run.tenant == self.owner.tenant and self.owner.user in (None, run.user)
        return is_theirs and self.may_use(run.agent) and (self.is_backend or not run.parent)


class Authenticator:
    def __init__(self, store: Store) -> None:
        self._origins = store.settings.cors_origins
        self._keys = CredentialCache(store, ApiKey, get_key)
        self._grants = CredentialCache(store, Grant, get_grant)
        self._provider = IdentityProvider(store.settings) if store.settings.jwt_jwks_url else None

    async def identify(self, request: Request, *, allow_cookie: bool) -> Caller:
        scheme, _, secret = request.headers.get("authorization", "").strip().partition(" ")
        secret, user = secret.strip(), _named_user(request)
        if not scheme and allow_cookie and COOKIE in request.cookies:
            self._check_origin(request)
            secret = request.cookies[COOKIE]
        elif scheme.lower() != "bearer" or not secret:
            raise Problem("unauthorized")
        elif secret.startswith(KEY_PREFIX):
            key = await self._keys.get(key_id) if (key_id := credentials.key_id(secret)) else None
            if not key or not credentials.matches(key, secret) or key.revoked:
                raise Problem("unauthorized", "The API key is wrong, or has been revoked.")
            return Caller(Owner(key.tenant, user), key.role, key.id)
        caller = await self._browser(secret)
        if user not in (None, caller.owner.user):
            raise Problem("forbidden", "A user token cannot act for another user.")
        return caller

    async def _browser(self, token: str) -> Caller:
        if token.startswith(TOKEN_PREFIX):
            grant = await self._grants.get(credentials.hashed(token))
            key = await self._keys.get(grant.key) if grant and grant.expires > time.time() else None
            if grant and key and not key.revoked:
                return Caller(Owner(key.tenant, grant.user), "user", key.id, grant.claims, grant.agents)
        elif self._provider and token.count(".") == 2:
            claims = await self._provider.verify(token)
            return Caller(Owner(self._provider.tenant, claims["sub"]), "user", "jwt", claims)
        raise Problem("unauthorized", "The key or token is wrong, has expired, or has been revoked.")

    def _check_origin(self, request: Request) -> None:
        """A browser sends a cookie along for any page, so the request has to show that the page is ours."""
        headers = request.headers
        site, origin = headers.get("sec-fetch-site"), headers.get("origin")
        # Over plain HTTP, a same-origin request has only its Referer to show.
        page = (origin or "/".join(headers.get("referer", "").split("/")[:3])).lower()
        same_origin = site == "same-origin" if site else page.partition("://")[2] == headers.get("host", "?").lower()
        if not (same_origin or (origin and page in self._origins)):
            raise Problem("forbidden", "The cookie counts only from this origin, or one in REGIE_CORS_ORIGINS.")


def _named_user(request: Request) -> str | None:
    names = request.headers.getlist("regie-user")
    if not names:
        return None
    try:
        user = names[0].encode("latin-1").decode().strip()
    except UnicodeDecodeError:
        user = ""
    if len(names) > 1 or not 0 < len(user) <= MAX_NAME:
        raise Problem("invalid_request", f"Regie-User must be one name of 1 to {MAX_NAME} characters, in UTF-8.")
    return user
