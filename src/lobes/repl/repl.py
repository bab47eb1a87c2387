"""`Repl`: asking about a folder, and acting on it."""

from __future__ import annotations

import functools
import os
from collections.abc import Awaitable, Callable, Iterable
from decimal import Decimal
from pathlib import Path
from typing import Any

from .._util.checks import one_of, optional_seconds, whole_number
from .._util.jsonio import Json
from .._util.sync import blocking
from ..core.log import current_setup
from ..core.result import Result
from ..core.schema import Output, T
from ..errors import ConfigError
from ..events import Emit, ToolCall
from ..loop import Budget, Check, ChildTool, History, Journal, Ledger, RunContext, log_of, opening, setup_for
from ..loop.inputs import Attachments, Briefs, as_briefs, read_briefs, read_content
from ..loop.stream import Stream, blocking_stream
from ..tools import Tool, Toolbox
from ..tools.base import Approval
from ..tools.calling import call
from ..tools.toolbox import ToolSource
from ..wire import ModelLike, as_claude, as_dollars, require_prices
from .answer import Answer
from .billing import Billing, account_for
from .claude_code import ClaudeCodeLoop
from .launch import READING, SHELL, WRITING, Launch
from .process import find_binary

DEFAULT_MODEL = "claude/code"
MAX_TURNS = 100
TIMEOUT_SECONDS = 3600


class Repl:
    """Claude Code on a folder: `ask` reads, `act` writes. Nothing that the folder or the user has configured runs."""

    def __init__(
        self,
        model: ModelLike = DEFAULT_MODEL,
        *,
        cwd: str | os.PathLike[str] = ".",
        briefs: Briefs | None = None,
        tools: Iterable[ToolSource] = (),
        deps: Any = None,
        approver: Callable[[ToolCall], bool | str | Awaitable[bool | str]] | None = None,
        approval: bool = False,
        shell: bool = False,
        billing: Billing = "api",
        setup_token: str | None = None,
        max_turns: int = MAX_TURNS,
        budget: Decimal | float | str | None = None,
        timeout: float | None = TIMEOUT_SECONDS,
    ) -> None:
        if billing not in ("api", "subscription"):
            raise ConfigError(f'billing must be "api" or "subscription", not {billing!r}')
        if setup_token is not None and billing == "api":
            raise ConfigError('a setup token pays by subscription: pass billing="subscription" with it')
        if not isinstance(shell, bool):
            raise ConfigError(f"shell must be True or False, not {shell!r}")
        if one_of("approval", approval, (True, False)) and approver is None:
            raise ConfigError("approval=True needs someone to ask, and a Repl cannot wait: pass approver=")
        self.claude = as_claude(model)
        self.cwd = Path(cwd).expanduser().absolute()
        self.briefs = as_briefs(briefs)
        self.approval = approval
        self.shell = shell
        self.billing: Billing = billing
        self.max_turns = whole_number("max_turns", max_turns)
        self.budget = None if budget is None else as_dollars(budget)
        self.timeout = optional_seconds("timeout", timeout)
        self._toolbox = Toolbox(tools)
        for tool in self._toolbox:
            if tool.external:
                raise ConfigError(f"tool {tool.name} is external, and a Repl cannot wait for a result: use an Agent")
        self._deps = deps
        self._approver = functools.partial(call, approver) if approver else None
        self._setup_token = setup_token
        if budget is not None:
            require_prices(self.claude)

    async def ask(
        self,
        prompt: str,
        *,
        output: Output[T] = str,  # type: ignore[assignment]
        on: History | None = None,
        attach: Attachments | None = None,
        briefs: Briefs | None = None,
        max_tokens: int | None = None,
        check: Check[T] | None = None,
    ) -> Result[T]:
        """Read inside `cwd`, and answer. The model has no way to write: of `tools`, it gets the `read_only` ones."""
        return await self._call(False, prompt, output, on, attach, briefs, max_tokens, check)

    async def act(
        self,
        prompt: str,
        *,
        output: Output[T] = str,  # type: ignore[assignment]
        on: History | None = None,
        attach: Attachments | None = None,
        briefs: Briefs | None = None,
        max_tokens: int | None = None,
        check: Check[T] | None = None,
    ) -> Result[T]:
        """Read and write inside `cwd`, and answer. `result.changed` lists the files."""
        return await self._call(True, prompt, output, on, attach, briefs, max_tokens, check)

    def stream(
        self,
        prompt: str,
        *,
        act: bool = False,
        output: Output[T] = str,  # type: ignore[assignment]
        on: History | None = None,
        attach: Attachments | None = None,
        briefs: Briefs | None = None,
        max_tokens: int | None = None,
        check: Check[T] | None = None,
    ) -> Stream[T]:
        """`ask`, or with `act=True` `act`, with events on the way: `async with repl.stream(...) as stream`."""
        return Stream(lambda emit: self._call(act, prompt, output, on, attach, briefs, max_tokens, check, emit))

    def as_tool(
        self,
        *,
        description: str,
        name: str = "repl",
        act: bool = False,
        output: Output[T] = str,  # type: ignore[assignment]
        check: Check[T] | None = None,
        approval: Approval = False,
    ) -> Tool:
        """This repl as an agent's tool, whose result is its answer. It only reads, unless `act` is true."""
        Answer(output, check)
        self._offered(self._toolbox, one_of("act", act, (True, False)))

        async def work(parent: RunContext, tool: str, journal: Journal, prompt: str) -> Result[T]:
            async with parent.child(tool, journal, self.budget, self._approver) as run:
                run.deps = run.deps if self._deps is None else self._deps
                content = None if journal.log else await read_content(prompt, None, run.notice)
                result = await self._answer(run, journal, act, Answer(output, check), content, None, None)
                await journal.finish(result.output, output is not str)
                return result

        return ChildTool(name, description, work, owner=self, approval=approval, read_only=not act)

    ask_sync = blocking(ask)
    act_sync = blocking(act)
    stream_sync = blocking_stream(stream)

    async def _call(
        self,
        acts: bool,
        prompt: str,
        output: Output[T],
        on: History | None,
        attach: Attachments | None,
        briefs: Briefs | None,
        max_tokens: int | None,
        check: Check[T] | None,
        emit: Emit | None = None,
    ) -> Result[T]:
        goal, journal = Answer(output, check), Journal(log_of(on))
        ledger = Ledger(None if self.budget is None else Budget(self.budget))
        async with RunContext(ledger, name="repl", deps=self._deps, emit=emit, approver=self._approver) as run:
            content = await read_content(prompt, attach, run.notice)
            return await self._answer(run, journal, acts, goal, content, briefs, max_tokens)

    async def _answer(
        self,
        run: RunContext,
        journal: Journal,
        acts: bool,
        goal: Answer[T],
        content: list[Json] | None,
        briefs: Briefs | None,
        max_tokens: int | None,
    ) -> Result[T]:
        """With no `content`, the journal holds a turn that was interrupted."""
        if not self.cwd.is_dir():
            raise ConfigError(f"cwd must be a folder, and {self.cwd} is not")
        log = journal.log
        kept = current_setup(log) if briefs is None else None
        system = kept.data["system"] if kept else read_briefs(self.briefs if briefs is None else briefs)
        built_in = (*READING, *WRITING, *[SHELL] * self.shell) if acts else READING
        account = account_for(self.claude, self.billing, self._setup_token)
        approver = functools.partial(self._ask_approver, run) if self.approval else None
        cap = self.claude.cap(max_tokens)
        launch = Launch(find_binary(), self.claude, account, self.cwd.resolve(), built_in, cap, approver)
        async with self._toolbox.open() as opened:
            for notice in opened.notices:
                run.notice(notice)
            toolbox = self._offered(opened, acts)
            if content is not None:
                journal.stage(*opening(log, setup_for(log, system, toolbox.definitions), content))
            return await ClaudeCodeLoop(run, launch, journal, goal, toolbox, self.max_turns, self.timeout).answer()

    async def _ask_approver(self, run: RunContext, question: ToolCall) -> Any:
        assert run.approver
        with run.user_code():
            return await run.approver(question)

    def _offered(self, toolbox: Toolbox, acts: bool) -> Toolbox:
        if not acts:
            # Server tools stay, for the gate to refuse by name.
            toolbox = Toolbox([*(tool for tool in toolbox if tool.read_only), *toolbox.server_tools])
        for tool in toolbox:
            if tool.may_need_approval and self._approver is None:
                raise ConfigError(f"tool {tool.name} needs approval, and a Repl cannot wait: pass approver=")
        return toolbox

    def __repr__(self) -> str:
        return f"Repl({self.claude.model.id!r}, cwd={str(self.cwd)!r})"
