"""Failures with their HTTP status. Each API writes them in its own shape."""

from ..protocol.errors import CancelledError, DraftscopeError, PromptError, PromptTooLongError

TOO_LONG = "context_length_exceeded"  # the code on which agents compact their history


class RefusalError(DraftscopeError):
    def __init__(
        self,
        message: str,
        status: int = 400,
        *,
        param: str = "",
        code: str = "",
        full_context: PromptTooLongError | None = None,
    ) -> None:
        """Clients know a full context by certain words or codes, which differ between the APIs."""
        super().__init__(message)
        self.status, self.param, self.code, self.full_context = status, param, code, full_context


class UnreadBodyError(RefusalError):
    """The client may still be sending."""


def refusal_for(error: DraftscopeError) -> RefusalError:
    """Clients retry a 5xx, so whatever would fail again is a 400."""
    if isinstance(error, RefusalError):
        return error
    if isinstance(error, PromptTooLongError):
        return RefusalError(str(error), full_context=error)
    if isinstance(error, CancelledError):
        return RefusalError("The server stopped this request. Send it again.", 503)
    return RefusalError(str(error), 400 if isinstance(error, PromptError) else 500)
