"""Calls to the hub's client: repeated where that can help, and explained where it cannot."""

import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from email.utils import mktime_tz, parsedate_tz
from typing import Any, TypeVar

from ortgen._errors import ModelError
from ortgen.sources.hub_name import HubName

_T = TypeVar("_T")
_BUSY_STATUSES = (408, 429, 500, 502, 503, 504)
_PAUSES_S = (0.5, 1, 2, 4)
_LONGEST_WAIT_S = 60  # For all of one call's pauses together.
_LOG_IN = "`hf auth login` or HF_TOKEN"
_is_our_call = ContextVar("is_our_call", default=False)


class HubError(ModelError):
    """The hub could not be reached, or would not give a repository's files."""


class _BusyError(Exception):
    def __init__(self, response: Any) -> None:
        self.response = response


def with_retries(call: Callable[[], _T]) -> _T:
    """`call`, repeated while the hub is busy or drops the connection."""
    from huggingface_hub.utils import httpx

    waited = 0.0
    for pause in _PAUSES_S:
        try:
            return _once(call)
        except (httpx.ReadError, httpx.WriteError, httpx.RemoteProtocolError):
            wait = pause
        except _BusyError as error:
            asked = _wait_asked(error.response.headers)
            wait = pause if asked is None else asked
            if waited + wait > _LONGEST_WAIT_S:
                raise
        time.sleep(wait)
        waited += wait
    return _once(call)


def hub_error(name: HubName, error: Exception, detail: str = "") -> HubError:
    """What to tell the user about an exception from `with_retries`."""
    cause = _cause(name, error)
    return HubError(f"{name.text} is not a local folder, and could not be fetched from the hub: {cause}{detail}")


def was_answered(error: Exception) -> bool:
    """Whether the hub was reached."""
    return hasattr(error, "response")


def _once(call: Callable[[], _T]) -> _T:
    import huggingface_hub

    # The client repeats only some requests, and waits as long as the hub asks. This hands all of them to us.
    hooks = huggingface_hub.get_session().event_hooks["response"]
    if _raise_if_busy not in hooks:
        hooks.append(_raise_if_busy)
    token = _is_our_call.set(True)
    try:
        return call()
    finally:
        _is_our_call.reset(token)


def _raise_if_busy(response: Any) -> None:
    if _is_our_call.get() and response.status_code in _BUSY_STATUSES:  # Other libraries share the client.
        raise _BusyError(response)


def _wait_asked(headers: Any) -> float | None:
    """In seconds. Retry-After is those or a date, and the hub's own limiter sends RateLimit."""
    from huggingface_hub.utils import parse_ratelimit_headers

    text = headers.get("Retry-After", "")
    with suppress(ValueError, OverflowError):
        if date := parsedate_tz(text):
            return max(0.0, mktime_tz(date) - time.time())
        return max(0.0, float(text))
    limit = parse_ratelimit_headers(headers)
    return limit.reset_in_seconds if limit and limit.remaining == 0 else None


def _cause(name: HubName, error: BaseException) -> str:
    from huggingface_hub import constants, errors
    from huggingface_hub.utils import httpx

    if isinstance(error, errors.LocalEntryNotFoundError):
        error = error.__cause__ or error
    summary = next(iter(str(error).strip().splitlines()), type(error).__name__)
    if isinstance(error, errors.OfflineModeIsEnabled):
        return "offline mode is on (HF_HUB_OFFLINE)"
    if isinstance(error, _BusyError | errors.HfHubHTTPError):
        return _refusal(name, error, error.response)
    if isinstance(error, httpx.TransportError):
        return f"the connection to {constants.ENDPOINT} failed ({summary}); check the network"
    if isinstance(error, OSError) and error.strerror:
        return f"its cache {constants.HF_HUB_CACHE} cannot be written ({error.strerror}); HF_HOME moves it"
    return summary


def _refusal(name: HubName, error: Exception, response: Any) -> str:
    from huggingface_hub import constants, errors

    status, page = response.status_code, f"{constants.ENDPOINT}/{name.repository}"
    said = response.headers.get("X-Error-Message")
    answer = f"{status}, {said!r:.200}" if said else str(status)
    if isinstance(error, _BusyError):
        state = "it is limiting the rate of requests" if status == 429 else "it is failing"
        wait = _wait_asked(response.headers)
        return f"{state} ({answer}); try again {f'in {wait:.0f} s' if wait else 'later'}"
    if isinstance(error, errors.RevisionNotFoundError):
        return f"{name.repository} has no branch, tag or commit named {name.revision or 'main'}"
    if status == 401 and "Authorization" in response.request.headers:
        return f"it rejected your token as invalid or expired ({answer}); give a new one with {_LOG_IN}"
    if isinstance(error, errors.GatedRepoError):
        rest = f"log in with {_LOG_IN}" if status == 401 else "wait until they are approved"
        return f"the model is gated ({answer}); accept its terms at {page}, and {rest}"
    if isinstance(error, errors.RemoteEntryNotFoundError):
        return f"it lists a file that it does not have ({answer}, for {response.url})"
    if status in (401, 404):
        return f"there is no repository {name.repository} ({status}); check the name or, if it is private, {_LOG_IN}"
    return f"it refused the request ({answer})"
