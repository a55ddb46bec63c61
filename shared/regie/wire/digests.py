"""Short, safe names for whatever a caller or an author chose."""

import hashlib

import msgspec


def digest(*parts: object) -> str:
    """32 hexadecimal digits. Different parts give different digests, whatever characters they hold."""
    return hashlib.sha256(msgspec.json.encode(parts, order="sorted")).hexdigest()[:32]
