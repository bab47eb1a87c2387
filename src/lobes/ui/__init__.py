"""Chat front ends in your own web app: the Vercel AI SDK's requests and its UI message stream."""

from .requests import ChatRequest
from .streams import VERCEL_HEADERS, vercel, vercel_sync

__all__ = ["VERCEL_HEADERS", "ChatRequest", "vercel", "vercel_sync"]
