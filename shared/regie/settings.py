"""The `REGIE_*` settings. docs/settings.md is generated from this file."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic_core import ErrorDetails
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict, SettingsError

from regie.errors import SetupError
from regie.model_names import ModelName
from regie.runtime import environment

MINUTE, HOUR, DAY = 60, 3600, 86400

AnyCase = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
TENANT_NAME = r"[a-z0-9][a-z0-9._-]{0,63}"
TenantName = Annotated[str, Field(pattern=f"^{TENANT_NAME}$"), AnyCase]


class Price(BaseModel):
    """Dollars per million tokens. The cache prices default to the usual multiples of `input`."""

    model_config = ConfigDict(extra="forbid")

    input: NonNegativeFloat
    output: NonNegativeFloat
    cache_read: NonNegativeFloat | None = None
    cache_write: NonNegativeFloat | None = None


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="REGIE_", env_ignore_empty=True, use_attribute_docstrings=True, allow_inf_nan=False
    )

    redis_url: SecretStr | None = None
    """`redis://`, `rediss://`, `unix://`, or `redis+sentinel://host:port,host:port/service` (also with
    `rediss`). Unset: the `regie dev` server of the current folder."""
    redis_password: SecretStr | None = None
    """Redis's password as it is, for one that would need escaping in the URL.
    It counts only with `REGIE_REDIS_URL`."""
    redis_prefix: str = Field(default="regie", pattern=r"^[A-Za-z0-9_.:-]{1,64}$")
    """Put before every key and channel."""
    redis_connections: PositiveInt = 8
    """The size of each process's pool. A process holds up to three more for listening and leases."""

    database_url: SecretStr | None = None
    """`postgresql://user@host:port/name`, or `sqlite:///PATH` on one machine. It is required with `REGIE_REDIS_URL`."""
    database_password: SecretStr | None = None
    """Postgres's password as it is, for one that would need escaping in the URL."""
    database_connections: PositiveInt = 4
    """The size of each process's pool for reads. A process holds up to three more for writes and probes."""

    model: str = "claude-opus-4-8"
    """The model of agents that name none. It may start with `bedrock:`, `vertex:` or `foundry:`:
    see [providers](providers.md)."""
    prices: dict[str, Price] = Field(default_factory=dict)
    """Prices that replace or add to the built-in ones, in dollars per million tokens:
    `{"my-model": {"input": 3, "output": 15, "cache_read": 0.3, "cache_write": 3.75}}`."""
    daily_budget_usd: NonNegativeFloat = Field(default=1000, le=1e6)
    """What the whole fleet may spend in a UTC day."""
    default_agent: str | None = None
    """The agent for requests that name none, when there are several."""

    cors_origins: Annotated[list[str], NoDecode] = Field(default_factory=list)
    """Origins whose pages may call the API, separated by commas."""
    max_body_bytes: PositiveInt = 32 * 1024 * 1024
    """The largest request body."""
    user_requests_per_minute: PositiveInt = 600
    """How many requests that start no run a browser may make in a minute, for each user."""
    jwt_jwks_url: str | None = Field(default=None, pattern=r"(?i)^https?://")
    """Where an identity provider publishes its keys. Set all four `JWT` settings, or none."""
    jwt_issuer: str | None = None
    """The `iss` that its tokens must have."""
    jwt_audience: str | None = None
    """The `aud` that its tokens must have or, if they have none, their `azp` or `client_id`."""
    jwt_tenant: TenantName | None = None
    """The tenant that its users belong to."""

    disconnect_grace: NonNegativeFloat = 5
    """Seconds that a run outlives its last viewer, unless the request or the agent says otherwise."""
    max_disconnect_grace: NonNegativeFloat = 2 * MINUTE
    """The cap on any grace, in seconds."""
    heartbeat_seconds: PositiveFloat = 15
    """Seconds of silence after which a stream gets a comment."""
    flush_seconds: PositiveFloat = 0.04
    """Seconds that a delta may wait in the worker to share a write with its neighbours."""
    lease_seconds: float = Field(default=8, ge=1)
    """A process that is silent for this long has its runs taken over and its viewers dropped."""
    queue_timeout: PositiveFloat = 5 * MINUTE
    """Seconds that a run may wait for a worker."""
    background_queue_timeout: PositiveFloat = DAY
    """Seconds that a background run may wait for a worker."""
    run_timeout: PositiveFloat = HOUR
    """Seconds that a run may spend on workers, in all."""
    confirm_timeout: PositiveFloat = DAY
    """Seconds that a paused run waits for its answer."""
    stall_timeout: PositiveFloat = 2 * MINUTE
    """Seconds without a byte from the model, pings included, after which a call has failed."""
    model_retries: NonNegativeInt = 3
    """How often a failed model call is made again."""
    retry_base_seconds: PositiveFloat = 0.5
    """The wait before the first retry. It doubles each time, with jitter."""
    max_retry_wait: PositiveFloat = 30
    """The longest wait before a retry. If the provider asks for more, an interactive run fails at once."""
    max_tool_result_chars: PositiveInt = 100_000
    """Text past this in a tool's result is cut, and the model is told so."""

    log_retention: PositiveFloat = HOUR
    """Seconds that a run's events can be replayed after it ends."""
    run_retention: PositiveFloat = 7 * DAY
    """Seconds that a run with no thread is kept after it ends. A thread's runs last as long as it does."""
    thread_retention: PositiveFloat | None = None
    """Seconds after its last run that a thread is deleted. Unset: threads stay."""

    log_level: Annotated[Literal["debug", "info", "warning", "error"], AnyCase] = "info"
    """The least severe log lines to write: `debug`, `info`, `warning` or `error`."""
    log_format: Annotated[Literal["json", "text"], AnyCase] = "json"
    """`json` is one object a line. `regie dev` uses `text`, which is for people."""
    log_error_text: bool = False
    """Also log the messages of exceptions and provider errors, which can quote prompts and tool data.
    `regie dev` turns it on."""

    @model_validator(mode="before")
    @classmethod
    def _trim(cls, values: dict[str, Any]) -> dict[str, Any]:
        trimmed = {name: value.strip() if isinstance(value, str) else value for name, value in values.items()}
        if not trimmed.get("redis_url"):  # One `.env` serves both compose and `regie dev`, whose Redis has no password.
            trimmed.pop("redis_password", None)
        return {name: value for name, value in trimmed.items() if value != ""}

    @field_validator("model")
    @classmethod
    def _spell_model(cls, value: str) -> str:
        if not (name := ModelName.of(value)).id:
            raise ValueError(f"{value!r} names a cloud, but no model")
        return str(name)

    @field_validator("cors_origins", mode="before")
    @classmethod
    def _split_origins(cls, value: str | list[str]) -> list[str]:
        listed = value.strip("[]").split(",") if isinstance(value, str) else value
        origins = [origin for item in listed if (origin := item.strip(" \"'").rstrip("/").lower())]
        for origin in origins:
            if origin.count("/") != 2 or "://" not in origin or "*" in origin:
                raise ValueError(f"{origin!r} is not an origin such as https://app.example.com")
        return origins

    @model_validator(mode="after")
    def _whole_identity_provider(self) -> Self:
        names = ("jwt_jwks_url", "jwt_issuer", "jwt_audience", "jwt_tenant")
        missing = [f"REGIE_{name.upper()}" for name in names if getattr(self, name) is None]
        if 0 < len(missing) < len(names):
            raise ValueError(f"An identity provider also needs {', '.join(missing)}")
        return self


def load_settings() -> Settings:
    """Read the environment, after adding to it what `.env` in the current folder holds."""
    environment.add_dotenv()
    environment.tidy_model_variables()
    environment.refuse_misspellings(Settings.model_fields)
    try:
        return Settings()
    except SettingsError as error:
        raise SetupError(f"REGIE_PRICES is not valid JSON: {error.__cause__}.") from None
    except ValidationError as invalid:
        raise SetupError("; ".join(map(_describe, invalid.errors()))) from None


def _describe(error: ErrorDetails) -> str:
    problem = error["msg"].removeprefix("Value error, ")
    match error["loc"]:
        case (name,) if error["type"] != "value_error":
            return f"REGIE_{str(name).upper()} is {error['input']!r}: {problem}"
        case (name, *inner):
            return f"{'.'.join([f'REGIE_{str(name).upper()}', *map(str, inner)])}: {problem}"
    return problem
