"""What the client raises."""

from regie.wire.views import ProblemView


class ClientError(Exception):
    """A request failed. A run that fails is not one: it ends with an `Error` event."""


class ProblemError(ClientError):
    """The server refused. `code` is stable, and is `unexpected_response` for an answer that is not Régie's."""

    def __init__(self, problem: ProblemView) -> None:
        super().__init__(problem)
        self.status, self.code, self.detail = problem.status, problem.code, problem.detail
        self.limit, self.retry_after = problem.limit, problem.retry_after

    def __str__(self) -> str:
        return f"{self.detail} ({self.status} {self.code})"


class UnreachableError(ClientError):
    """No gateway answered within the client's patience."""
