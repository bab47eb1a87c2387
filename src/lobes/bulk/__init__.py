"""One typed question over many rows: paced, resumable, live or in Message Batches."""

from .rows import CONCURRENCY, Estimate, Prompt, Prompts, Row

__all__ = ["CONCURRENCY", "Estimate", "Prompt", "Prompts", "Row"]
