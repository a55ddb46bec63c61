"""The process's environment: what `.env` adds to it, and the slips in it that would pass unnoticed."""

import difflib
import io
import os
from collections.abc import Collection
from pathlib import Path

from dotenv import dotenv_values
from dotenv.parser import parse_stream

from regie.errors import SetupError

_OURS, _SDK = "REGIE_", "ANTHROPIC_"
OF_PROVIDERS = (_SDK, "AWS_", "GOOGLE_APPLICATION_CREDENTIALS")
"""How the names of the variables that may open a model's provider begin. A gateway has no use for them."""

_REGIONS = ("AWS_REGION", "AWS_DEFAULT_REGION", "CLOUD_ML_REGION")
_WORDS = (
    *(f"{_SDK}{name}" for name in ("API_KEY", "AUTH_TOKEN", "BASE_URL", "BEDROCK_BASE_URL", "VERTEX_BASE_URL")),
    *(f"{_SDK}{name}" for name in ("VERTEX_PROJECT_ID", "FOUNDRY_API_KEY", "FOUNDRY_RESOURCE", "FOUNDRY_BASE_URL")),
    *("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_BEARER_TOKEN_BEDROCK", *_REGIONS),
)
_SIGNS_OF_USE = {
    "bedrock": ("AWS_REGION", "AWS_DEFAULT_REGION", "AWS_PROFILE"),
    "vertex": ("CLOUD_ML_REGION",),
    "foundry": (f"{_SDK}FOUNDRY_API_KEY",),
}


def add_dotenv() -> None:
    """A variable that is already set, even to nothing, wins."""
    for name, value in dotenv_values(stream=io.StringIO(_read(Path(".env")))).items():
        if value:
            ours = name.upper().startswith((_OURS, _SDK))
            os.environb.setdefault((name.upper() if ours else name).encode(), value.encode(errors="surrogateescape"))


def _read(path: Path) -> str:
    try:
        text = path.read_text(encoding="utf-8-sig") if path.is_file() else ""
    except UnicodeDecodeError:
        text = "\0"
    except OSError as error:
        raise SetupError(f"Cannot read .env: {error.strerror}.") from None
    if "\0" in text:
        raise SetupError(".env is not UTF-8 text. Save it as UTF-8.")
    for _, _, (source, line), failed in parse_stream(io.StringIO(text)):
        if failed and (_OURS in source.upper() or _SDK in source.upper()):
            blank_lines = source[: len(source) - len(source.lstrip())].count("\n")
            raise SetupError(f".env, line {line + blank_lines}: expected NAME=value, with any quotes closed.")
    return text


def tidy_model_variables() -> None:
    """The SDK takes them as they are, so a pasted space or curly quote would fail every run instead of the start."""
    for name in _WORDS:
        if not (value := os.environ.pop(name, "").strip()):
            continue
        if not (value.isascii() and value.isprintable()) or set(value) & set(" \"'"):
            raise SetupError(f"{name} has a space, a quote or a character that is not ASCII in its value.")
        if name.endswith("URL") and not value.lower().startswith(("http://", "https://")):
            raise SetupError(f"{name} must start with https:// or http://.")
        os.environ[name] = value.lower() if name in _REGIONS else value


def clouds_set_up() -> list[str]:
    return [cloud for cloud, names in _SIGNS_OF_USE.items() if any(map(os.environ.get, names))]


def refuse_misspellings(settings: Collection[str]) -> None:
    """Only near misses count, since others use the prefix too: Kubernetes does, for a service named regie."""
    for name, value in os.environ.items():
        given = name.upper().removeprefix(_OURS).lower()
        unknown = value and name.upper().startswith(_OURS) and given not in settings
        if unknown and (meant := difflib.get_close_matches(given, settings, n=1, cutoff=0.8)):
            raise SetupError(f"{name} is not a setting. Did you mean {_OURS}{meant[0].upper()}?")
