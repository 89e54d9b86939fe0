"""Failures as OpenAI's clients expect them."""

from typing import Any

from ..protocol.errors import CancelledError, DraftscopeError, PromptError, PromptTooLongError

TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    429: "rate_limit_error",
    500: "server_error",
    503: "unavailable_error",
}


class RefusalError(DraftscopeError):
    def __init__(self, message: str, status: int = 400, *, param: str = "", code: str = "") -> None:
        super().__init__(message)
        self.status, self._param, self._code = status, param, code

    @property
    def body(self) -> dict[str, Any]:
        kind = TYPES.get(self.status, "invalid_request_error")
        codes = {"code": self._code or None, "param": self._param or None}
        return {"error": {"message": str(self), "type": kind, **codes}}


def refusal_for(error: DraftscopeError) -> RefusalError:
    """Clients retry a 5xx, so whatever would fail again is a 400."""
    if isinstance(error, RefusalError):
        return error
    if isinstance(error, PromptTooLongError):  # LiteLLM knows it by these very words
        message = f"This model's maximum context length is {error.context} tokens. {error}"
        return RefusalError(message, code="context_length_exceeded")
    if isinstance(error, CancelledError):
        return RefusalError("The server stopped this request. Send it again.", 503)
    return RefusalError(str(error), 400 if isinstance(error, PromptError) else 500)
