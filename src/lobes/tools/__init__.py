"""What a model can call: Python functions, MCP servers and Anthropic's server tools."""

from .base import Context, Outcome, Tool
from .function import FunctionTool, tool
from .mcp import MCP
from .names import wire_name
from .toolbox import Toolbox, ToolSource

__all__ = ["MCP", "Context", "FunctionTool", "Outcome", "Tool", "ToolSource", "Toolbox", "tool", "wire_name"]
