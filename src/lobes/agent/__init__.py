"""`Agent`: a persona with memory and tools, in sessions that survive waits, crashes and deploys."""

from ..loop import Signed
from ..store.memory import Fact
from .agent import Agent
from .memory import Memory
from .records import agent_names, agent_names_sync
from .resuming import CannotResumeError
from .session import Session
from .settings import DEFAULT_AGENT_MODEL

__all__ = [
    "DEFAULT_AGENT_MODEL",
    "Agent",
    "CannotResumeError",
    "Fact",
    "Memory",
    "Session",
    "Signed",
    "agent_names",
    "agent_names_sync",
]
