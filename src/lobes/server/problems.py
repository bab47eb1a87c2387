"""Errors as a client sees them: a status, a type and a message."""

import logging
import re

from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.responses import Response

from .. import errors
from .._util.jsonio import Json, encode
from ..ui import customers

logger = logging.getLogger("lobes")

MAX_MESSAGE_CHARS = 1000

_FOLDERS = re.compile(r"""(?<![\w:/.])(?:/|[A-Z]:\\)(?:[^/\\\n:'"]+[/\\])+""")
_KINDS: dict[type[Exception], tuple[int, str]] = {
    errors.ConfigError: (400, "invalid_request"),
    errors.NotFoundError: (404, "not_found"),
    errors.SessionBusyError: (409, "session_busy"),
    errors.ConflictError: (409, "conflict"),
    errors.ApprovalRequired: (409, "approval_required"),
    errors.LimitError: (502, "limit"),
    errors.APIError: (502, "api_error"),
    errors.TruncatedError: (502, "truncated"),
    errors.RefusedError: (502, "refused"),
    errors.InvalidOutputError: (502, "invalid_output"),
}
_HTTP_TYPES = {404: "not_found", 405: "method_not_allowed"}
_HEADERS = {401: {"www-authenticate": "Bearer"}, 429: {"retry-after": "1"}, 503: {"retry-after": "1"}}


def without_paths(text: str) -> str:
    """A file keeps only its name."""
    return _FOLDERS.sub("", text)


class Problem(Exception):
    def __init__(self, status: int, type: str, message: str, headers: dict[str, str] | None = None) -> None:
        self.status, self.type, self.message = status, type, without_paths(message[:MAX_MESSAGE_CHARS])
        self.headers = headers or _HEADERS.get(status)

    def to_json(self) -> Json:
        return {"error": {"type": self.type, "message": self.message}}

    def for_customers(self) -> "Problem":
        return Problem(self.status, self.type, customers.error_message(self.type, self.message), self.headers)

    def response(self) -> Response:
        return Response(encode(self.to_json()), self.status, self.headers, "application/json")


def problem_of(error: BaseException) -> Problem:
    """Only the log is told the details of what is not the client's concern."""
    if isinstance(error, Problem):
        return error
    if isinstance(error, RequestValidationError):
        complaints = (f"{'.'.join(map(str, it['loc']))}: {it['msg']}" for it in error.errors()[:10])
        return Problem(400, "invalid_request", "; ".join(complaints))
    if isinstance(error, HTTPException):
        if isinstance(error.__cause__, UnicodeDecodeError):
            return Problem(400, "invalid_request", "the body must be UTF-8")
        type = _HTTP_TYPES.get(error.status_code, "invalid_request")
        return Problem(error.status_code, type, error.detail, dict(error.headers or {}))
    for kind, (status, type) in _KINDS.items():
        if isinstance(error, kind):
            return Problem(status, type, str(error))
    if isinstance(error, errors.StoreError):
        logger.error("%s", error)
        return Problem(503, "store_error", "the store failed: the server's log has the cause")
    logger.error("unexpected error", exc_info=error)
    return Problem(500, "internal_error", "the server failed: its log has the cause")


def failure_of(error: BaseException) -> Problem:
    """Of a turn that was accepted, so that the request is not at fault."""
    if isinstance(error, errors.ConfigError) or type(error) is errors.LobesError:
        return Problem(502, "turn_failed", str(error))
    return problem_of(error)
