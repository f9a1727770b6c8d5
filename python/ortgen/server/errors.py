"""Errors, in the forms that OpenAI's and Anthropic's clients understand."""

import json
import logging
from collections.abc import Mapping
from typing import Any

from fastapi import Request, Response
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import Scope

from ortgen._errors import ArgumentError, PositionError, PromptTooLong
from ortgen.chat.request import ChatError

FAULT = "ortgen.fault"
"""The key under which a request's scope says what went wrong, for the log. It holds none of the request's text."""

_log = logging.getLogger("ortgen.server")
_OPENAI_TYPES = {401: "authentication_error", 429: "rate_limit_error", 500: "server_error", 503: "server_error"}
_ANTHROPIC_TYPES = _OPENAI_TYPES | {
    404: "not_found_error",
    408: "timeout_error",
    413: "request_too_large",
    500: "api_error",
    503: "overloaded_error",
}
_CHAT_FIELDS = {"template_arguments": "chat_template_kwargs", "guidance": None}  # as requests name them
_TOO_LONG = "context_length_exceeded"


def route_path(scope: Scope) -> str:
    """The path of a request, without the prefix that a proxy serves it under."""
    return str(scope["path"].removeprefix(scope.get("root_path", "")))


def speaks_anthropic(scope: Scope) -> bool:
    """Whether a request expects Anthropic's forms."""
    return route_path(scope).startswith("/v1/messages") or "anthropic-version" in Headers(scope=scope)


class ApiError(Exception):
    """A refusal, with its HTTP status. `param` names the field at fault."""

    def __init__(
        self,
        status: int,
        message: str,
        *,
        param: str | None = None,
        code: str | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(message)
        self.status, self.param, self.code, self.headers = status, param, code, headers

    def for_openai(self) -> dict[str, Any]:
        """The body that reports this error."""
        kind = _OPENAI_TYPES.get(self.status, "invalid_request_error")
        return {"error": {"message": str(self), "type": kind, "param": self.param, "code": self.code}}

    def for_anthropic(self) -> dict[str, Any]:
        """The same for Anthropic's clients. They have no codes, and look for these words instead."""
        message = f"prompt is too long: {self}" if self.code == _TOO_LONG else str(self)
        kind = _ANTHROPIC_TYPES.get(self.status, "invalid_request_error")
        return {"type": "error", "error": {"type": kind, "message": message}}

    def response(self, scope: Scope) -> Response:
        """The reply that reports this error to the request of `scope`."""
        scope[FAULT] = self.code or self.param
        body = self.for_anthropic() if speaks_anthropic(scope) else self.for_openai()
        return Response(json.dumps(body), self.status, self.headers, "application/json")


def shutting_down() -> ApiError:
    """For a request that comes, or is still running, after the server has stopped."""
    return ApiError(503, "the server is shutting down")


def queue_full(held: int, limit: int, unit: str) -> ApiError:
    """For a request that should be sent again shortly."""
    message = f"the queue is full: it holds {held} of {limit} {unit}"
    return ApiError(429, message, code="queue_full", headers={"Retry-After": "1"})


def to_api_error(error: Exception) -> ApiError:
    """What to tell the client of an exception. One that is not the client's fault is logged."""
    if isinstance(error, ApiError):
        return error
    if isinstance(error, PromptTooLong):
        return ApiError(400, str(error), code=_TOO_LONG)
    if isinstance(error, ChatError) and error.field:
        return ApiError(400, str(error), param=_CHAT_FIELDS.get(error.field, error.field))
    if isinstance(error, ArgumentError) and not isinstance(error, PositionError):  # that is the config's fault
        return ApiError(400, str(error))
    _log.error("a request failed", exc_info=error)
    return ApiError(500, f"generation failed: {error}")


async def handle_error(request: Request, error: Exception) -> Response:
    """The application's exception handler."""
    if isinstance(error, HTTPException):
        message = f"{error.detail}: {request.method} {request.url.path}"
        return ApiError(error.status_code, message, headers=error.headers).response(request.scope)
    return to_api_error(error).response(request.scope)
