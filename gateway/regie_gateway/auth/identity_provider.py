"""The JWTs of an identity provider, checked against the keys that it publishes."""

import asyncio
import json
import math
import time
from typing import Any

import jwt
import structlog

from regie.settings import HOUR, MINUTE, Settings
from regie.wire import jsontext
from regie_gateway.http.problems import Problem
from regie_gateway.http.requests import MAX_NAME

log = structlog.get_logger()

_ALGORITHMS = ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA"]
_CLOCK_SKEW = 5
_FRESH_FOR, _TRUSTED_FOR = 5 * MINUTE, HOUR
_BETWEEN_FETCHES = 3


class IdentityProvider:
    def __init__(self, settings: Settings) -> None:
        assert settings.jwt_jwks_url and settings.jwt_tenant
        self.tenant = settings.jwt_tenant
        self._issuer, self._audience = settings.jwt_issuer, settings.jwt_audience
        self._keys = _PublishedKeys(settings.jwt_jwks_url)

    async def verify(self, token: str) -> dict[str, Any]:
        """Its claims, of which `sub` names the user."""
        try:
            claims = jwt.decode(
                token,
                await self._keys.get(jwt.get_unverified_header(token).get("kid")),
                _ALGORITHMS,
                {"require": ["exp", "sub"], "verify_aud": False},
                issuer=self._issuer,
                leeway=_CLOCK_SKEW,
            )
        except jwt.PyJWTError as error:
            raise Problem("unauthorized", f"The JWT was refused: {type(error).__name__}.") from None
        if self._audience not in _audiences(claims):
            raise Problem("unauthorized", "The JWT's aud, or with none its azp or client_id, is not this server's.")
        user = claims["sub"]
        if not 0 < len(user) <= MAX_NAME or user != jsontext.mend(user).strip():
            raise Problem("unauthorized", f"The JWT's sub must be 1 to {MAX_NAME} characters, with no space around.")
        mended: dict[str, Any] = jsontext.loads(json.dumps(claims))
        return mended


def _audiences(claims: dict[str, Any]) -> list[Any]:
    """Whom a JWT is for. Clerk's session tokens and Cognito's access tokens have no `aud`, and name their client."""
    if (named := claims.get("aud")) is None:
        return [claims.get("azp"), claims.get("client_id")]
    return named if isinstance(named, list) else [named]


class _PublishedKeys:
    """PyJWT's own cache fetches on every request while the provider is down, and holds up known keys meanwhile."""

    def __init__(self, url: str) -> None:
        self._client = jwt.PyJWKClient(url, cache_jwk_set=False, timeout=5)
        self._keys: dict[str | None, jwt.PyJWK] = {}
        self._fetched = self._tried = -math.inf
        self._fetching: asyncio.Task[None] | None = None

    async def get(self, id: str | None) -> jwt.PyJWK:
        now = time.monotonic()
        if now - self._fetched > _TRUSTED_FOR:
            self._keys = {}
        wanted = id not in self._keys or now - self._fetched > _FRESH_FOR
        if wanted and not self._fetching and now - self._tried > _BETWEEN_FETCHES:
            self._fetching = asyncio.create_task(self._fetch())
        if id not in self._keys and self._fetching:
            await asyncio.shield(self._fetching)
        if id in self._keys:
            return self._keys[id]
        if self._tried > self._fetched:
            raise Problem("identity_provider_unavailable", retry_after=_BETWEEN_FETCHES)
        raise Problem("unauthorized", "The JWT's kid is not among the identity provider's keys.")

    async def _fetch(self) -> None:
        try:
            self._keys = {key.key_id: key for key in await asyncio.to_thread(self._client.get_signing_keys)}
            self._fetched = self._tried = time.monotonic()
        except (jwt.PyJWTError, OSError, ValueError) as error:
            log.warning("the identity provider's keys cannot be fetched", error=str(error))
            self._tried = time.monotonic()
        finally:
            self._fetching = None
