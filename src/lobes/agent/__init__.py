"""`Agent`: a persona with memory and tools, in sessions that survive waits, crashes and deploys."""

from ..loop import Signed
from ..store.memory import Fact
from .agent import DEFAULT_AGENT_MODEL, Agent
from .memory import Memory
from .records import agent_names, agent_names_sync
from .view import Session

__all__ = ["DEFAULT_AGENT_MODEL", "Agent", "Fact", "Memory", "Session", "Signed", "agent_names", "agent_names_sync"]
