"""An agent's turn as a person sees it: text as it comes, tool notices, and questions."""

import asyncio
import contextlib
import json
import logging
import sys
from concurrent.futures import Future
from typing import Any

import click

from .._util.files import decode_text
from ..core.result import Result
from ..events import Emit, Event, Progress, Reset, Text, ToolCall, ToolResult, Waiting
from ..loop import Signed
from ..loop.stream import Stream, SyncStream
from .common import inert, remark, say, user_name

NOTICE_CHARS = 160
NOBODY = "nobody was there to approve it"


class Screen:
    """Shows a turn. All reading and writing happens outside the event loop, so Ctrl-C can end a question."""

    def __init__(self, live: bool) -> None:
        self.live = live and sys.stdout.isatty()
        """A pipe gets the answer only once it is known to be whole."""
        self.shown = False
        """Whether the last reply's text is on the screen."""
        self._mid_line = False
        self._emit: Emit
        self._answers: dict[int, Future[Signed]] = {}
        if logging.lastResort:
            logging.lastResort.setFormatter(_Inert())  # A tool's traceback can quote the model.

    def follow(self, stream: Stream[Any], owner: object = None) -> Result[Any]:
        """Show the events and return the result. `owner` is the agent, if it is one from `connected_sync`."""

        async def relay(emit: Emit) -> Result[Any]:
            self._emit = emit
            async with stream:
                async for event in stream:
                    emit(event)
                return await stream.result()

        self.shown = False
        # What a tool prints is no part of the answer.
        aside = contextlib.nullcontext() if self.live else contextlib.redirect_stdout(sys.stderr)
        try:
            with aside, SyncStream(Stream(relay), owner) as events:
                for event in events:
                    self._show(event)
                return events.result()
        finally:
            self._answers.clear()
            self._end_line()

    async def approver(self, call: ToolCall) -> Signed:
        await asyncio.sleep(0)  # The events that came before it are relayed first.
        question, answer = Waiting([call]), Future[Signed]()
        self._answers[id(question)] = answer
        self._emit(question)
        return await asyncio.wrap_future(answer)

    def _show(self, event: Event) -> None:
        if event.source and isinstance(event, Text | Reset):
            return  # A child's words are no part of the answer.
        if isinstance(event, Text) and self.live and event.text:
            say(event.text, end="")
            self.shown, self._mid_line = True, not event.text.endswith("\n")
        elif isinstance(event, Reset) and self.shown:
            self._notice(f"[discard the above: {event.reason}]")
        elif isinstance(event, ToolCall):
            self._notice(_brief(f"→ {_path(event)} {json.dumps(event.args, ensure_ascii=False)}"))
        elif isinstance(event, ToolResult):
            self._notice(_brief(f"← {_path(event)}{' failed' if event.is_error else ''}: {event.text}"))
        elif isinstance(event, Progress):
            self._notice(_brief(f"… {_path(event)}: {event.text}"))
        elif isinstance(event, Waiting) and (answer := self._answers.pop(id(event), None)):
            self._end_line()
            decision = _ask(event.calls[0])
            if answer.set_running_or_notify_cancel():
                answer.set_result(decision)

    def _notice(self, text: str) -> None:
        self._end_line()
        self.shown = False
        remark(text, dim=True)

    def _end_line(self) -> None:
        if self._mid_line:
            say("")
        self._mid_line = False


class _Inert(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return inert(super().format(record))


def _path(event: ToolCall | ToolResult | Progress) -> str:
    return " > ".join((*event.source, event.name))


def spelled_out(call: ToolCall) -> str:
    """A call with its whole arguments, in which no character is invisible."""
    text = f"{json.dumps(_path(call))[1:-1]} {json.dumps(call.args, indent=2, ensure_ascii=False)}"
    return "".join(it if it.isprintable() or it == "\n" else json.dumps(it)[1:-1] for it in text)


def read_line(prompt: str) -> str | None:
    """`None` once the input is closed."""
    if sys.stdin is None:
        return None
    if sys.stdin.isatty() and sys.stdout.isatty() and sys.stdout is sys.__stdout__:
        try:
            return input(prompt)
        except EOFError:
            remark("")
            return None
    if sys.stdin.isatty():
        click.echo(prompt, nl=False, err=True)
    line = sys.stdin.buffer.readline()
    return decode_text(line, "the input").removesuffix("\n") if line else None


def _ask(call: ToolCall) -> Signed:
    click.secho(f"Approve this call? {spelled_out(call)}", err=True, bold=True)
    if sys.platform != "win32" and sys.stdin is not None and sys.stdin.isatty():
        import termios

        termios.tcflush(sys.stdin, termios.TCIFLUSH)  # What was typed before the question is no answer to it.
    if (answer := read_line("[y]es, [N]o, or why not: ")) is None:
        return Signed(NOBODY, None)
    plain = {"y": True, "yes": True, "n": False, "no": False, "": False}
    return Signed(plain.get(answer.strip().lower(), answer.strip()), user_name())


def _brief(text: str) -> str:
    line = " ".join(text[: 10 * NOTICE_CHARS].split())
    return line if len(line) <= NOTICE_CHARS else line[: NOTICE_CHARS - 1] + "…"
