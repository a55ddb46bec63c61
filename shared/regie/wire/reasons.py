"""Why a run fails: each stable code, and the only words that a caller is told about it."""

from enum import StrEnum
from typing import Self


class Reason(StrEnum):
    message: str

    def __new__(cls, code: str, message: str = "") -> Self:
        reason = str.__new__(cls, code)
        reason._value_ = code
        reason.message = message
        return reason

    @classmethod
    def explain(cls, code: str) -> str:
        """The message for a stored code, which a newer release may have written."""
        return cls(code).message if code in cls._value2member_map_ else "The run failed."

    REFUSAL = "refusal", "The model declined to answer."
    BLOCKED = "blocked", "The agent does not allow that."
    INVALID_OUTPUT = "invalid_output", "The model did not produce output of the required form."
    INVALID_ITEM = "invalid_item", "The batch's item can no longer be sent to its agent."
    CONTEXT_WINDOW = (
        "context_window_exceeded",
        "The message is too long for the model, even with the rest of the conversation left out.",
    )
    NO_ANSWER = "no_answer", "The model used up its tokens before it began to answer."
    RATE_LIMITED = "model_rate_limited", "The model's provider is limiting requests. Try again later."
    OVERLOADED = "model_overloaded", "The model is overloaded. Try again shortly."
    UNAVAILABLE = "model_unavailable", "The model could not be reached, or broke off its answer."
    STALLED = "model_timeout", "The model stopped responding."
    AUTH = "model_auth", "The model's provider refused this server's credentials."
    BILLING = "model_billing", "This server's account with the model's provider is out of credit, or at its limit."
    NOT_FOUND = "model_not_found", "The model's provider does not know this agent's model."
    REJECTED = "model_rejected_request", "The model's provider refused the request as invalid."
    TOO_LARGE = "request_too_large", "The message is larger than the model's provider accepts."
    BUDGET = "budget_exceeded", "The next model call does not fit in the budget."
    NO_WORKER = "no_worker", "No worker serves this agent."
    QUEUE_TIMEOUT = "queue_timeout", "The run waited too long in the queue."
    RUN_TIMEOUT = "run_timeout", "The run took longer than this server allows."
    CONFIRM_TIMEOUT = "confirm_timeout", "Nobody answered the pending calls in time."
    CRASHED = "worker_crashed", "Several workers died while they held this run."
    DATA_LOST = "data_lost", "Part of this run is no longer in the store."
    INTERNAL = "internal", "The run failed because of an error on the server."
