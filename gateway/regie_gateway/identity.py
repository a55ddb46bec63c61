"""The JWTs of an identity provider, checked against the keys that it publishes."""

import asyncio
from typing import Any

import jwt

from regie import jsontext
from regie.settings import Settings
from regie_gateway.problems import Problem
from regie_gateway.requests import MAX_NAME

_ALGORITHMS = ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA"]


class IdentityProvider:
    def __init__(self, settings: Settings) -> None:
        assert settings.jwt_jwks_url and settings.jwt_tenant
        self.tenant = settings.jwt_tenant
        self._issuer, self._audience = settings.jwt_issuer, settings.jwt_audience
        self._keys = jwt.PyJWKClient(settings.jwt_jwks_url, timeout=5)

    async def verify(self, token: str) -> dict[str, Any]:
        """Its claims, of which `sub` names the user."""
        try:
            key = await asyncio.to_thread(self._keys.get_signing_key_from_jwt, token)
            claims = jwt.decode(
                token,
                key,
                _ALGORITHMS,
                {"require": ["exp", "sub"]},
                audience=self._audience,
                issuer=self._issuer,
                leeway=5,
            )
        except jwt.PyJWKClientConnectionError:
            raise Problem("identity_provider_unavailable") from None
        except jwt.PyJWTError as error:
            raise Problem("unauthorized", f"The JWT was refused: {type(error).__name__}.") from None
        if not 0 < len(claims["sub"]) <= MAX_NAME or jsontext.mend(claims["sub"]) != claims["sub"]:
            raise Problem("unauthorized", f"The JWT's sub must be 1 to {MAX_NAME} characters.")
        return claims
