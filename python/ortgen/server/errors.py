"""Errors, in the form that OpenAI's clients understand."""

import json
import logging
from collections.abc import Mapping
from typing import Any

from fastapi import Request, Response
from starlette.exceptions import HTTPException

from ortgen._errors import ArgumentError, PositionError

_log = logging.getLogger("ortgen.server")
_TYPES = {401: "authentication_error", 429: "rate_limit_error", 500: "server_error", 503: "server_error"}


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
        self.status = status
        self.headers = headers
        kind = _TYPES.get(status, "invalid_request_error")
        self.body: dict[str, Any] = {"error": {"message": message, "type": kind, "param": param, "code": code}}

    def response(self) -> Response:
        """The reply that reports this error."""
        return Response(json.dumps(self.body), self.status, self.headers, "application/json")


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
    if isinstance(error, ArgumentError) and not isinstance(error, PositionError):  # that is the config's fault
        return ApiError(400, str(error))
    _log.error("a request failed", exc_info=error)
    return ApiError(500, f"generation failed: {error}")


async def handle_error(request: Request, error: Exception) -> Response:
    """The application's exception handler."""
    if isinstance(error, HTTPException):
        message = f"{error.detail}: {request.method} {request.url.path}"
        return ApiError(error.status_code, message, headers=error.headers).response()
    return to_api_error(error).response()
