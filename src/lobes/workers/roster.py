"""The agents and panels that a process works for, by name."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Self, TypeVar

from .._util.files import read_text
from .._util.pasted import unfenced
from ..agent import Agent
from ..errors import ConfigError, NotFoundError
from ..panel import Panel
from ..store import Store
from ..wire import Claude

Member = TypeVar("Member", Agent, Panel)


class Roster:
    def __init__(self, store: Store, agents: Iterable[Agent] = (), panels: Iterable[Panel] = ()) -> None:
        self.store = store
        self.agents = _by_name(agents, "agents")
        self.panels = _by_name(panels, "panels")
        self.skipped: list[Path] = []
        """The Markdown and TOML files that are neither."""

    @classmethod
    def load(cls, folder: Path, store: Store, for_agents: Claude, for_panels: Claude) -> Self:
        """An agent is a `.md` file with front matter, and a panel a `.toml` file with reviewers.

        Each `Claude` gives the credentials, the settings and the model for files that name none.
        """
        agents, panels, skipped = [], [], []
        for path in sorted(folder.iterdir()):
            kind = path.suffix.lower()
            if kind not in (".md", ".markdown", ".toml") or path.name.startswith(".") or path.is_dir():
                continue
            text = read_text(path)
            if kind != ".toml" and unfenced(text).lstrip().startswith("---"):
                agents.append(Agent.load(path, store=store, defaults=for_agents))
            elif kind == ".toml" and "reviewers" in text:
                panels.append(Panel.load(path, store=store, claude=for_panels))
            else:
                skipped.append(path)
        if not agents and not panels:
            raise ConfigError(f"{folder} holds no agent (.md with front matter) and no panel (.toml with reviewers)")
        roster = cls(store, agents, panels)
        roster.skipped = skipped
        return roster

    def agent(self, name: str) -> Agent:
        return _named(self.agents, name, "agent")

    def panel(self, name: str) -> Panel:
        return _named(self.panels, name, "panel")


def _by_name(members: Iterable[Member], what: str) -> dict[str, Member]:
    named: dict[str, Member] = {}
    for member in members:
        if named.setdefault(member.name, member) is not member:
            raise ConfigError(f"two {what} are named {member.name!r}")
    return named


def _named(members: Mapping[str, Member], name: str, what: str) -> Member:
    if name not in members:
        raise NotFoundError(f"there is no {what} named {name!r:.200}")
    return members[name]
