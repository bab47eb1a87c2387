"""What Claude Code may do, as its command line and environment. Nothing reaches it that is not named here."""

import os
import re
import shutil
import sys
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from .._util.jsonio import Json, encode
from ..errors import ConfigError
from ..loop.context import Approver
from ..wire import Claude
from .autorun import LINKED, RUNS_LATER, read_only_paths
from .billing import Account
from .private import PrivateFiles

READING = ("Read", "Glob", "Grep")
WRITING = ("Write", "Edit", "NotebookEdit")
SHELL = "Bash"
FINISHING = "StructuredOutput"

_INHERITED = (
    *("LANG", "LC_ALL", "LC_CTYPE", "TZ", "USER", "LOGNAME"),
    *("HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy", "NO_PROXY", "no_proxy"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS"),
)
_SWITCHED_OFF = (
    *("NONESSENTIAL_TRAFFIC", "AUTO_MEMORY", "CLAUDE_MDS", "BACKGROUND_TASKS", "FILE_CHECKPOINTING"),
    "GIT_INSTRUCTIONS",  # `git status` runs the filters that a repository names.
    "NONSTREAMING_FALLBACK",  # Replies are judged and priced from their stream.
    *("REFUSAL_FALLBACK", "LEGACY_MODEL_REMAP"),  # The caller chooses the model.
)


@dataclass(frozen=True)
class Launch:
    binary: Path
    claude: Claude
    account: Account
    cwd: Path | None
    """`None` for a run with no built-in tools, which needs no folder."""
    built_in: tuple[str, ...]
    max_tokens: int
    approver: Approver | None = None
    """Who is asked before each of Claude Code's own writes and commands, if anyone is."""

    def __post_init__(self) -> None:
        if self.claude.thinking == "between_tools":
            raise ConfigError('Claude Code cannot think only between tools: use thinking="adaptive", or leave it out')
        if SHELL in self.built_in and (gap := self._sandbox_gap()):
            raise ConfigError(f"shell=True needs a sandbox, and {gap}")

    def command(self) -> list[str]:
        claude = self.claude
        command = [
            str(self.binary),
            *("--input-format=stream-json", "--output-format=stream-json", "--verbose", "--include-partial-messages"),
            *("--restricted", "--setting-sources=", "--strict-mcp-config", "--disable-slash-commands"),
            *("--no-session-persistence", "--system-prompt-snapshot=off", "--permission-prompts=none"),
            f"--tools={','.join(self.built_in)}",
            f"--permission-mode={'acceptEdits' if WRITING[0] in self.built_in else 'dontAsk'}",
            f"--model={claude.model.id}",
        ]
        is_budget = isinstance(claude.thinking, int)
        options = {
            "fallback-model": ",".join(other.model.id for other in claude.fallback),
            "effort": claude.effort,
            "max-thinking-tokens" if is_budget else "thinking": claude.thinking,
            "settings": encode(self._settings()).decode() if self.cwd else None,
        }
        return command + [f"--{name}={value}" for name, value in options.items() if value]

    def environment(self, scratch: Path) -> dict[str, str]:
        claude = self.claude
        settings = {
            "PATH": self._path(),
            "HOME": scratch,
            "TMPDIR": scratch,
            "CLAUDE_CODE_TMPDIR": scratch,
            "CLAUDE_CONFIG_DIR": scratch / "config",
            "GIT_DIR": None if SHELL in self.built_in else os.devnull,
            "CLAUDE_CODE_ENTRYPOINT": "sdk-py",
            "CLAUDE_AGENT_SDK_MCP_NO_PREFIX": 1,  # Tools keep their names, so an episode reads alike everywhere.
            "ENABLE_TOOL_SEARCH": "false",
            "ENABLE_CLAUDEAI_MCP_SERVERS": "false",
            "CLAUDE_CODE_MAX_OUTPUT_TOKENS": self.max_tokens,
            "CLAUDE_CODE_MAX_RETRIES": claude.max_retries,
            "CLAUDE_STREAM_IDLE_TIMEOUT_MS": round(claude.idle_timeout * 1000),
            "API_TIMEOUT_MS": claude.timeout and round(claude.timeout * 1000),
            "ANTHROPIC_BETAS": ",".join(claude.betas) or None,
            "CLAUDE_CODE_EXTRA_BODY": encode(claude.extra_body).decode() if claude.extra_body else None,
            "DISABLE_PROMPT_CACHING": None if claude.cache else 1,
            "ENABLE_PROMPT_CACHING_1H": 1 if claude.cache == "1h" else None,
        }
        return (
            {name: os.environ[name] for name in _INHERITED if name in os.environ}
            | {f"CLAUDE_CODE_DISABLE_{name}": "1" for name in _SWITCHED_OFF}
            | {name: str(value) for name, value in settings.items() if value is not None}
            | self.account.environment()
        )

    @cached_property
    def protected(self) -> list[Path]:
        """What is never written, under its own name or the one that a link in the folder gives it."""
        assert self.cwd
        targets = (Path(os.path.realpath(self.cwd / name)) for name in LINKED)
        named = [self.cwd / name for name in RUNS_LATER]
        return named + [it for it in targets if it.is_relative_to(self.cwd) and not any(map(it.is_relative_to, named))]

    @cached_property
    def private(self) -> PrivateFiles:
        return PrivateFiles()

    def _private_inside(self) -> list[Path]:
        """The private files, and folders of them, that the right to read `cwd` would otherwise cover."""
        assert self.cwd
        inside = [it for it in (*self.private.folders, *self.private.files) if it.is_relative_to(self.cwd)]
        return [it for it in inside if it != self.cwd and not any(up != self.cwd and up in inside for up in it.parents)]

    def _settings(self) -> Json:
        """Claude Code keeps what a rule denies out of its searches too."""
        patterns = (re.sub(r"[][*?\\()]", "?", str(path)) for path in self._private_inside())
        rules = {"permissions": {"deny": [f"Read(/{pattern})" for pattern in patterns]}}
        return rules | ({"sandbox": self._sandbox()} if SHELL in self.built_in else {})

    def _path(self) -> str:
        """Without the entries through which the folder could supply a program that runs outside the sandbox."""
        entries = [entry for entry in os.get_exec_path() if os.path.isabs(entry) and not self._holds(Path(entry))]
        return os.pathsep.join(entries) or os.defpath

    def _holds(self, path: Path) -> bool:
        """Whether the way to `path` leads through the folder, and so can be changed from inside it."""
        cwd = self.cwd
        return cwd is not None and any(Path(os.path.realpath(it)).is_relative_to(cwd) for it in (path, *path.parents))

    def _sandbox_gap(self) -> str | None:
        assert self.cwd
        for name in () if sys.platform == "darwin" else ("bwrap", "socat"):
            if not shutil.which(name, path=self._path()):
                return f"{name} is missing: install bubblewrap and socat"
        if set("*?[") & set(str(self.cwd)):
            return f"it would read {self.cwd} as a pattern: use a path without *, ? or ["
        for path in (*self.private.folders, *self.private.files):
            if set("*?[") & set(str(path)):
                return f"it cannot hide {path}, which it would read as a pattern: use a path without *, ? or ["
        for name in RUNS_LATER:
            if (self.cwd / name).is_symlink():
                return f"it cannot keep a command from replacing {name}, which is a link: put a copy in its place"
        return None

    def _sandbox(self) -> Json:
        assert self.cwd
        folders = [it for it in (Path.home().resolve(), *self.private.folders) if not it.is_relative_to(self.cwd)]
        files = [it for it in self.private.files if not it.is_relative_to(self.cwd)]
        hidden = [*folders, *(it for it in files if not any(map(it.is_relative_to, folders))), *self._private_inside()]
        return {
            "enabled": True,
            "failIfUnavailable": True,
            "allowUnsandboxedCommands": False,
            "autoAllowBashIfSandboxed": True,
            "network": {"allowedDomains": [], "strictAllowlist": True},
            "filesystem": {
                "denyRead": [str(path) for path in hidden],
                "allowRead": [str(self.cwd), str(self.binary)],
                "denyWrite": [str(path) for path in (*self.protected, *read_only_paths(self.cwd))],
            },
            "credentials": {"envVars": [{"name": name, "mode": "deny"} for name in self.account.credential]},
        }
