"""Agent files: Markdown whose front matter holds the settings and whose body is the persona."""

import contextlib
import copy
import hashlib
import importlib
import importlib.util
import inspect
import itertools
import math
import os
import re
import sys
from collections.abc import Callable, Collection, Iterator
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any

import yaml

from .._util.checks import whole_number
from .._util.files import read_text
from .._util.pasted import NO_BREAK_SPACES, unfenced
from ..core.models import resolve
from ..errors import ConfigError
from ..store import check_key
from ..tools import MCP, Toolbox, ToolSource
from ..wire import Claude, as_claude, as_dollars
from .settings import DEFAULT_AGENT_MODEL

_LIMITS = ("max_turns", "max_tokens", "compact_at")
KEYS = (
    "name",
    "model",
    "effort",
    "system",
    "tools",
    "mcp",
    "agents",
    "hooks",
    "deps",
    "description",
    "memory",
    "budget",
    *_LIMITS,
)

MAX_ALIASED = 2**20
"""How many characters YAML's aliases may add to the front matter."""

_OPENING = re.compile(r"\s*---[^\S\n]*\n")
_CLOSING = re.compile(r"^---[^\S\n]*$", re.MULTILINE)
_PLAIN_VALUE = re.compile(r"""^[^:\n\[{]*+: ++([^\s\[{"'|>&*!#].*)""", re.MULTILINE)
_REFERENCE = re.compile(r"(\w+(?:\.\w+)*):(\w+(?:\.\w+)*)")


def read_agent(path: Path, overrides: dict[str, Any], load: Callable[[Path, str | None], ToolSource]) -> dict[str, Any]:
    """The arguments of `Agent`, and its `description`. What is overridden is not imported.

    `load` makes a tool of another agent's file, with the description that this file gives it, if any.
    """
    file = _File(path)
    settings: dict[str, Any] = {"name": path.stem, "persona": file.body}
    tools: list[ToolSource] = []
    nodes = file.fields(file.root, KEYS) if file.root else {}
    for key, node in nodes.items():
        if file.value(node) is None:
            continue
        if key == "hooks":
            settings[key] = [file.imported(item) for item in file.listed(node)]
        elif key == "deps":
            settings["make_deps"] = file.imported(node)
        elif key not in ("tools", "mcp", "agents"):
            with file.blaming(node):
                settings[key] = _checked(key, file.value(node))
        elif "tools" not in overrides:
            tools += (
                file.tools(node) if key == "tools" else file.servers(node) if key == "mcp" else file.agents(node, load)
            )
    effort = settings.pop("effort", None)
    settings |= {"tools": tools} | {key: value for key, value in overrides.items() if (key, value) != ("model", None)}
    if effort and not isinstance(settings.get("model"), Claude):
        defaults = as_claude(settings.get("defaults") or DEFAULT_AGENT_MODEL)
        if overrides.get("model") is None:
            with file.blaming(nodes["effort"]):
                Claude(settings.get("model", defaults.name), effort=effort)
        settings["defaults"] = copy.copy(defaults)
        settings["defaults"].effort = effort
    return settings


def _checked(key: str, value: Any) -> Any:
    if key in _LIMITS:
        return whole_number(key, value)
    if key == "budget":
        return as_dollars(value)
    if not isinstance(value, bool if key == "memory" else str):
        raise ConfigError(f"{key} must be {'true or false' if key == 'memory' else 'text'}, not {value!r}")
    if key == "model":
        resolve(str(value))
    return check_key(value, "agent's name") if key == "name" else value


class _Loader(yaml.SafeLoader):
    """Takes a no-break space for a space. Text keeps its own, since the scanner copies text without `peek`."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        # Where a key is followed by a plain space, those inside its value are meant, as in French "Note : ...".
        values = ((it.start(1), it[1].partition("# ")[0].rstrip()) for it in _PLAIN_VALUE.finditer(text))
        self._meant = {at for start, value in values for at, it in enumerate(value, start) if it in NO_BREAK_SPACES}

    def peek(self, index: int = 0) -> str:
        found: str = self.buffer[(at := self.pointer + index)]
        if found not in NO_BREAK_SPACES or at in self._meant:
            return found
        return found if re.match(r"#[^\s#]", self.buffer[at + 1 : at + 3]) else " "  # As in "order #7".


class _File:
    def __init__(self, path: Path) -> None:
        self.path, self.folder = path, path.absolute().parent
        self.body = whole = read_text(path)
        front = ""
        if opening := _OPENING.match(text := unfenced(whole)):
            if not (closing := _CLOSING.search(text, opening.end())):
                raise ConfigError(f"{path}: the front matter has no closing --- line")
            # The opening line stays, so that YAML counts lines as the file does.
            front, self.body = text[: closing.start()].replace("---", "", 1), text[closing.end() :]
            if text != whole and self.body.startswith("\n```\n"):  # The fence was around the front matter alone.
                self.body = whole.lstrip().partition("\n```\n")[2]
        with self._as_yaml():
            self._loader = _Loader(unfenced(front))
            self.root = self._loader.get_single_node()
            is_swollen = self.root and _expanded_size(self.root, {}) > 2 * len(front) + MAX_ALIASED
        if is_swollen:
            raise ConfigError(f"{path}: the front matter's aliases (*name) are circular, or expand to more than 1 MiB")

    def value(self, node: yaml.Node) -> Any:
        with self._as_yaml():
            return self._loader.construct_object(node, deep=True)

    def fields(self, node: yaml.Node, allowed: Collection[str] | None = None) -> dict[str, yaml.Node]:
        if not isinstance(node, yaml.MappingNode):
            raise self._error(node, "expected lines of the form `key: value`")
        found: dict[str, yaml.Node] = {}
        for key, value in node.value:
            name = str(self.value(key))
            if allowed and name not in allowed:
                raise self._error(key, f"unknown key {name!r}; the keys are {', '.join(allowed)}")
            if name in found:
                raise self._error(key, f"{name} is set twice")
            found[name] = value
        return found

    def listed(self, node: yaml.Node) -> list[yaml.Node]:
        return node.value if isinstance(node, yaml.SequenceNode) else [node]

    def imported(self, node: yaml.Node) -> Any:
        value = self.value(node)
        with self.blaming(node):
            if not (isinstance(value, str) and (reference := _REFERENCE.fullmatch(value))):
                raise ConfigError(f"code is named as module:name, with no space, not {value!r}")
            return _imported(self.folder, *reference.groups())

    def agents(self, node: yaml.Node, load: Callable[[Path, str | None], ToolSource]) -> Iterator[ToolSource]:
        """A list of files, or a map from each file to its description."""
        if isinstance(node, yaml.MappingNode):
            named = [(item, file, self.value(item)) for file, item in self.fields(node).items()]
        else:
            named = [(item, self.value(item), None) for item in self.listed(node)]
        for item, file, description in named:
            with self.blaming(item):
                if not isinstance(file, str):
                    raise ConfigError(f"an agent is named by its file, not by {file!r}")
                yield load(self.folder / file, description)

    def tools(self, node: yaml.Node) -> Iterator[ToolSource]:
        for item in self.listed(node):
            value = self.value(item)
            with self.blaming(item):
                if isinstance(value, dict) and "type" in value:
                    found = value
                elif isinstance(value, str) and (reference := _REFERENCE.fullmatch(value)):
                    found = _imported(self.folder, *reference.groups())
                else:
                    raise ConfigError(f"a tool is named as module:function, with no space, not {value!r}")
                sources = found if isinstance(found, list | tuple) else [found]
                Toolbox(sources)
            yield from sources

    def servers(self, node: yaml.Node) -> Iterator[MCP]:
        """A list of servers, or a map from each one's name."""
        listed = isinstance(node, yaml.SequenceNode)
        for name, item in [(None, item) for item in node.value] if listed else self.fields(node).items():
            fields = self.fields(item, inspect.signature(MCP).parameters)
            options: dict[str, Any] = {"name": name} | {key: self.value(value) for key, value in fields.items()}
            with self.blaming(item):
                options |= {key: _expanded(options[key]) for key in ("url", "env", "headers") if key in options}
                if "command" in options:
                    options["cwd"] = self.folder / str(options.get("cwd") or ".")
                yield MCP(**options)

    @contextlib.contextmanager
    def blaming(self, node: yaml.Node) -> Iterator[None]:
        try:
            yield
        except (ConfigError, ValueError) as error:
            raise self._error(node, str(error)) from error.__cause__

    def _error(self, node: yaml.Node, text: str) -> ConfigError:
        return ConfigError(f"{self.path}, line {node.start_mark.line + 1}: {text}")

    @contextlib.contextmanager
    def _as_yaml(self) -> Iterator[None]:
        try:
            yield
        except yaml.MarkedYAMLError as error:  # Its own text quotes the line, which may hold a key.
            line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
            raise ConfigError(f"{self.path}{line}: the front matter is not valid YAML: {error.problem}") from None
        except Exception as error:  # A value that does not fit its tag, as in `!!bool x`, fails in many ways.
            raise ConfigError(f"{self.path}: the front matter is not valid YAML: {error}") from None


def _expanded_size(node: yaml.Node, sizes: dict[yaml.Node, float]) -> float:
    """Roughly how long the node would be with each alias written out, found without writing any out."""
    if node not in sizes:
        sizes[node] = math.inf  # What a node that holds itself finds.
        if isinstance(node, yaml.ScalarNode):
            sizes[node] = 1 + len(node.value)
        else:
            children = itertools.chain(*node.value) if isinstance(node, yaml.MappingNode) else node.value
            sizes[node] = 1.0 + sum(_expanded_size(child, sizes) for child in children)
    return sizes[node]


def _expanded(value: Any) -> Any:
    """`${NAME}` is that environment variable, so that no key has to be in the file."""

    def variable(found: re.Match[str]) -> str:
        if found[1] not in os.environ:
            raise ConfigError(f"the environment variable {found[1]} is not set")
        return os.environ[found[1]]

    if isinstance(value, dict):
        return {key: _expanded(item) for key, item in value.items()}
    return re.sub(r"\$\{(\w+)\}", variable, value) if isinstance(value, str) else value


def _imported(folder: Path, module: str, attribute: str) -> Any:
    try:
        found: Any = importlib.import_module(_name_in(folder, module))
        for part in attribute.split("."):
            found = getattr(found, part)
    except Exception as error:
        raise ConfigError(f"cannot import {module}:{attribute} ({type(error).__name__}: {error})") from error
    return found


def _name_in(folder: Path, module: str) -> str:
    """The name under which `module` is the folder's own, if it has one, though another folder has one of that name."""
    importlib.invalidate_caches()
    top = module.partition(".")[0]
    if not (local := PathFinder.find_spec(top, [str(folder)])):
        return module
    if str(folder) not in sys.path:
        sys.path.append(str(folder))  # Last, so that it hides nothing that is installed.
    usual = importlib.util.find_spec(top)
    if usual and usual.origin and local.origin and os.path.realpath(usual.origin) == os.path.realpath(local.origin):
        return module
    package = ModuleSpec("agents_" + hashlib.sha256(os.fsencode(folder)).hexdigest()[:12], None)
    package.submodule_search_locations = [str(folder)]
    sys.modules.setdefault(package.name, importlib.util.module_from_spec(package))
    return f"{package.name}.{module}"
