"""From an error response to an `APIError`, and what may be done about one."""

import re
import time
from collections.abc import Iterable, Mapping
from typing import Any

from .._util.jsonio import decode
from ..core.models import Model, nearest
from ..errors import APIError

SPEND_CAPS = ("enforced_spend_limit_reached", "contract_spend_limit_reached")

_MAX_MESSAGE = 1000
_OUT_OF_MONEY = r"(?i)usage limit|spend limit|credit balance"
_OVERFLOW = (
    r"(?i)(prompt|input) is too long|input tokens exceeded|maximum (context|model) length"
    r"|context.?(window|length).?exceeded"
    r"|exceeds? (the )?(available |model's )?context (limit|size|window|length)"
)
_NO_FILES = (
    r"\b(image|pdf|multi-?modal)s?( input)? (is |are )?not supported|\bsupports? (image|pdf|multi-?modal|vision)"
    r"|\bfor image input|\binvalid image|\bfailed to (load|decode) image"
)
_LOST_CONTAINER = r"(?i)container\b.{0,80}(not found|expired)|container_expired|container_id is required"
FILE_ID = r"\bfile_(?!id\b|expired\b|not_)[\w-]+"
_GONE = r"(?i)not found|expired|not exist|deleted"
_STATUS_OF_TYPE = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "conflict_error": 409,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "timeout_error": 504,
    "overloaded_error": 529,
    "validationException": 400,  # Bedrock's own names.
    "throttlingException": 429,
}


def failure(status: int, headers: Mapping[str, str], body: bytes | Any, secrets: Iterable[str] = ()) -> APIError:
    """`body` is raw or parsed. An error inside a stream arrives under status 200, and is judged by its type."""
    if isinstance(body, bytes):
        try:
            body = decode(body)
        except ValueError:
            body = {"message": body[: 4 * _MAX_MESSAGE].decode(errors="replace")}
    if isinstance(body, list) and body:  # Vertex wraps some errors in an array.
        body = body[0]
    outer = body if isinstance(body, dict) else {}
    error = outer["error"] if isinstance(outer.get("error"), dict) else outer
    kind, code = _text_in(error, "type"), _text_in(error.get("details"), "error_code")
    said = error.get("message") or error.get("Message") or outer.get("error") or outer.get("detail")
    upstream = _text_in(error.get("metadata"), "raw") or ""  # OpenRouter keeps the provider's own words there.
    message = " ".join(f"{said or 'no reason given'} {upstream}".split())
    paths = error["details"].get("paths") if isinstance(error.get("details"), dict) else None
    if isinstance(paths, list) and (unsaid := [it for it in paths if isinstance(it, str) and it not in message]):
        message += f" (at {', '.join(unsaid)})"
    if status < 300:
        numeric = str(error.get("code"))
        status = _STATUS_OF_TYPE.get(kind or "") or (int(numeric) if re.fullmatch(r"[45]\d\d", numeric) else 500)
    elif status < 400:
        message = "the endpoint redirects, and lobes sends no key across a redirect: set base_url to where it leads"
    advice = headers.get("x-should-retry")
    retryable = advice == "true" if advice in ("true", "false") else status in (408, 409, 429) or status >= 500
    is_mislabelled = status == 500 and re.search(f"{_OVERFLOW}|{_NO_FILES}", message)
    return APIError(
        f"{status} {kind or 'error'}: {scrubbed(message, secrets)[:_MAX_MESSAGE]}",
        status=status,
        retryable=retryable and code not in SPEND_CAPS and not is_mislabelled,
        request_id=request_id(headers) or _text_in(outer, "request_id"),
        type=kind,
        code=code,
        retry_after=retry_after(headers),
    )


def _text_in(data: Any, name: str) -> str | None:
    return data[name] if isinstance(data, dict) and isinstance(data.get(name), str) else None


def request_id(headers: Mapping[str, str]) -> str | None:
    return headers.get("request-id") or headers.get("x-amzn-requestid")


def scrubbed(text: str, secrets: Iterable[str]) -> str:
    for secret in secrets:
        if len(secret) >= 8:  # Shorter values are no keys, and replacing them would garble the text.
            text = text.replace(secret, "[secret]")
    return text


def explain_not_found(error: APIError, model: Model) -> None:
    if model.retires and model.successor:
        error.args = (f"{error}; {model.id} has the retirement date {model.retires}: use {model.successor.id}",)
    elif not model.known:
        error.args = (f"{error}; lobes does not know {model.id!r} either: did you mean {nearest(model.id)!r}?",)


def is_outage(error: APIError) -> bool:
    """Overload and outage are what another model may not share."""
    return error.retryable if error.status is None else error.status >= 500 or error.status == 408


def is_mismatch(error: APIError) -> bool:
    """Whether the API refused replayed thinking."""
    signs = ("bound to a different conversation", "Invalid `signature` in", "cannot be modified")
    return error.status == 400 and any(sign in str(error) for sign in signs)


def stops_all_requests(error: APIError) -> bool:
    """Whether the fault is in the key, the account or the model's name, and so would be any other request's too."""
    broke = error.code in SPEND_CAPS or (error.status == 400 and bool(re.search(_OUT_OF_MONEY, str(error))))
    is_own = lost_container(error) or lost_file(error) or refuses_files(error)
    return broke or (error.status in (401, 402, 403, 404) and not is_own)


def refuses_files(error: APIError) -> bool:
    """Whether a gateway's model cannot read an image or a PDF. OpenRouter calls that a 404, and llama.cpp a 500."""
    return error.status in (404, 500) and bool(re.search(f"(?i){_NO_FILES}", str(error)))


def lost_file(error: APIError) -> bool:
    """Whether a file that the request names by its id has been deleted, has expired or never was."""
    if error.status not in (400, 404):
        return False
    is_named = re.search(FILE_ID, str(error)) and (error.status == 404 or re.search(_GONE, str(error)))
    return bool(is_named) or error.code in ("file_expired", "file_not_found")


def lost_url(error: APIError) -> bool:
    """Whether the API could not fetch a document or an image from its address, and does not expect to."""
    return error.code == "media_download_failed"


def lost_container(error: APIError) -> bool:
    """Whether the container in which the conversation's code ran is gone."""
    return error.status in (400, 404) and bool(re.search(_LOST_CONTAINER, str(error)))


def is_overflow(error: APIError) -> bool:
    """Whether the context is full, in the words of the API, a cloud or a gateway. Some gateways call that a 500."""
    worded = error.type == "exceed_context_size_error" or bool(re.search(_OVERFLOW, str(error)))
    return worded and error.status in (400, 413, 422, 500)


def retry_after(headers: Mapping[str, str]) -> float | None:
    for name, scale in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        if value := headers.get(name):
            try:
                asked = float(value) * scale
            except ValueError:
                from email.utils import parsedate_to_datetime

                try:
                    asked = parsedate_to_datetime(value).timestamp() - time.time()
                except (ValueError, OverflowError):
                    continue
            if asked >= 0:
                return asked
    return None
