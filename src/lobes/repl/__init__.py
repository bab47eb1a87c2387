"""Claude Code on a folder."""

from .repl import Repl

__all__ = ["Repl"]
