"""Where Bedrock, Vertex and Foundry differ from Anthropic's own API."""

import base64
import re
import struct
import zlib
from collections.abc import Mapping

from ...core.models import Model
from .script import Failure, Json, Rejection, Request, invalid
from .settings import Platform
from .tool_rules import all_tools

ABSENT: dict[Platform, tuple[str, ...]] = {
    "anthropic": (),
    "bedrock": ("/v1/messages/batches", "/v1/models", "/v1/files"),
    "vertex": ("/v1/messages/batches", "/v1/models", "/v1/files"),
    "foundry": ("/v1/messages/batches", "/v1/models"),
}
AWS_STREAM, AWS_EVENTS = "/invoke-with-response-stream", "application/vnd.amazon.eventstream"
BEDROCK_ID = re.compile(r"(?P<profile>arn:.*/|[a-z-]+\.)?(?:[a-z-]+\.)?anthropic\.(?P<name>.+)")
BEDROCK_SCHEMAS = ("/v4.5", "/v4.6")
"""The models for which Bedrock has structured outputs."""


class PolicyRefusal(Rejection):
    """From Google's own gateway, and so in its form."""


def check_platform(request: Request, model: Model, platform: Platform) -> None:
    if platform == "anthropic":
        return
    if platform != "foundry":
        _check_first_party_only(request, platform)
    strict = [f"tools.{i}.custom.strict" for i, tool in enumerate(all_tools(request)) if tool.get("strict")]
    structured = "output_config.format" if request.schema else next(iter(strict), None)
    if platform == "bedrock":
        _check_bedrock_id(request["model"], model)
        if structured and not (model.slug or "").endswith(BEDROCK_SCHEMAS):
            raise invalid(f"{structured}: Extra inputs are not permitted")
        if request.get("cache_control"):
            raise invalid("cache_control: Extra inputs are not permitted")
    elif structured and platform == "vertex":
        raise PolicyRefusal(
            400,
            "Organization Policy constraint constraints/vertexai.allowedPartnerModelFeatures violated, attempting to "
            f"use a disallowed feature structured_outputs for Partner model {request['model']}.",
        )
    elif structured:
        raise invalid("structured_outputs not supported in your workspace.")


def _check_first_party_only(request: Request, platform: Platform) -> None:
    if request.get("thread"):
        raise Rejection(400, "thread: not supported on this platform", code="thread_unsupported_request")
    for name in ("container", "mcp_servers", "fallbacks"):
        if request.get(name):
            raise invalid(f"{name}: Extra inputs are not permitted")
    for i, tool in enumerate(all_tools(request)):
        kind = tool.get("type") or ""
        if kind.startswith(("web_", "code_execution")) and (platform, kind) != ("vertex", "web_search_20250305"):
            raise invalid(f"tools.{i}: Input tag '{kind}' does not match any of the expected tags")
    for block in request.blocks:
        if block["type"] in ("image", "document") and (kind := block["source"]["type"]) in ("url", "file"):
            raise invalid(f"{block['type']}: `{kind}` sources are not supported on this platform")


def _check_bedrock_id(id: str, model: Model) -> None:
    spelled = BEDROCK_ID.fullmatch(id)
    suffix = "-v1:0" if re.search(r"\d{8}", id) else "-v1" if model.slug == "claude/opus/v4.6" else ""
    if not spelled or not id.endswith(suffix):
        raise invalid("The provided model identifier is invalid.")
    if not spelled["profile"]:
        raise invalid(
            f"Invocation of model ID {id} with on-demand throughput isn't supported. "
            "Retry your request with the ID or ARN of an inference profile that contains this model."
        )


def overflow(tokens: int, window: int, platform: Platform) -> Rejection:
    if platform == "bedrock":
        return invalid("Input is too long for requested model.")
    return invalid(f"prompt is too long: {tokens} tokens > {window} maximum")


def error_body(failure: Failure, request_id: str, platform: Platform) -> Json | list[Json]:
    body = failure.body()
    if isinstance(failure, PolicyRefusal):
        return [{"error": {"code": failure.status, "message": failure.message, "status": "FAILED_PRECONDITION"}}]
    return {"message": body["error"]["message"]} if platform == "bedrock" else body | {"request_id": request_id}


def cloud_request(body: Json, headers: Mapping[str, str], model: str) -> Request:
    """Bedrock and Vertex take the model in the path, and the version and Bedrock's betas in the body."""
    if not (version := body.pop("anthropic_version", None)):
        raise invalid("anthropic_version: Field required")
    merged = {name.lower(): value for name, value in headers.items()} | {"anthropic-version": str(version)}
    if betas := body.pop("anthropic_beta", None):
        merged["anthropic-beta"] = ",".join(betas)
    return Request(body | {"model": model}, merged)


def aws_frame(event: bytes) -> bytes:
    """One event in the binary stream format of AWS."""
    names = {b":event-type": b"chunk", b":content-type": b"application/json", b":message-type": b"event"}
    headers = b"".join(bytes([len(k)]) + k + struct.pack(">BH", 7, len(v)) + v for k, v in names.items())
    payload = b'{"bytes":"%s"}' % base64.b64encode(event)
    prelude = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    frame = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + payload
    return frame + struct.pack(">I", zlib.crc32(frame))
