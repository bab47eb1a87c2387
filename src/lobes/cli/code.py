"""`lobes code ask` and `lobes code act`."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from ..errors import LobesError
from ..events import ToolCall
from ..repl.billing import Billing
from ..repl.launch import WRITING
from ..repl.repl import DEFAULT_MODEL, MAX_TURNS, TIMEOUT_SECONDS, Repl
from . import common
from .screen import Screen
from .settings import claude_for, read_config, recording, setup_token

_OPTIONS = (
    click.argument("prompt", required=False),
    click.option(
        "--cwd",
        type=click.Path(exists=True, file_okay=False, path_type=Path),
        default=".",
        help="The folder to work in; by default, this one.",
    ),
    common.model_option,
    common.effort_option,
    common.schema_option,
    common.brief_option,
    common.attach_option,
    common.episode_option,
    common.max_tokens_option,
    click.option("--max-turns", type=click.IntRange(min=1), default=MAX_TURNS, metavar="N", help="Cap on replies."),
    click.option("--budget", metavar="DOLLARS", help="Stop once this much is spent."),
    click.option("--timeout", type=float, default=TIMEOUT_SECONDS, metavar="SECONDS", help="Stop after this long."),
    click.option(
        "--billing",
        type=click.Choice(["api", "subscription"]),
        help="Who pays; by default the API, unless `lobes setup` holds a setup token.",
    ),
    common.store_option,
    common.json_option,
)


def _options(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


@click.group()
def code() -> None:
    """Put Claude Code to work on a folder. Nothing that the folder has configured runs."""


@code.command()
@_options
def ask(**options: Any) -> None:
    """Ask about a folder, with no way to write. Piped input goes before PROMPT."""
    _work(acts=False, **options)


@code.command()
@_options
@click.option("--shell", is_flag=True, help="Allow commands, in a sandbox with no network.")
@click.option("--approval", is_flag=True, help="Show each change or command, and ask before it happens.")
def act(**options: Any) -> None:
    """Change files inside a folder, and list them. Piped input goes before PROMPT."""
    if options["approval"] and not (sys.stdin and sys.stdin.isatty()):
        raise click.UsageError("--approval needs a terminal to ask at, so nothing can be piped in")
    _work(acts=True, **options)


def _work(
    acts: bool,
    prompt: str | None,
    model: str | None,
    effort: str | None,
    schema: str | None,
    briefs: tuple[str, ...],
    attach: tuple[Path, ...],
    episode: Path | None,
    max_tokens: int | None,
    billing: Billing | None,
    store: str | None,
    as_json: bool,
    **settings: Any,
) -> None:
    billing = billing or ("subscription" if setup_token() else "api")
    token = read_config().get("setup_token") if billing == "subscription" else None
    screen = Screen(live=not as_json and schema is None)
    if settings.get("approval"):
        settings["approver"] = lambda call: screen.approver(_for_reading(call))
    repl = Repl(claude_for(model, max_tokens, DEFAULT_MODEL, effort), billing=billing, setup_token=token, **settings)
    output: Any = common.read_schema(schema)
    on, told = common.read_episode(episode), common.read_briefs_option(briefs)
    text = common.read_prompt(prompt)
    if not text and not attach:
        raise click.UsageError("give a prompt, or pipe one in")
    try:
        with recording("code", store):
            result = screen.follow(repl.stream(text, act=acts, output=output, on=on, briefs=told, attach=attach))
    except LobesError as error:
        _list(error.changed)
        raise
    try:
        if episode:
            common.write_private(episode, result.episode.dumps())
    finally:
        common.say_result(result, as_json, typed=schema is not None, shown=screen.shown)
        if acts and not as_json:
            _list(result.changed)
            if not result.changed:
                common.remark("no file changed")


def _for_reading(call: ToolCall) -> ToolCall:
    """A write as its diff alone, line by line."""
    if call.name not in WRITING:
        return call
    return ToolCall(call.id, call.name, {"diff": call.args["diff"].removesuffix("\n").split("\n")})


def _list(changed: tuple[str, ...]) -> None:
    for name in changed:
        common.remark(f"changed: {name if name.isprintable() else ascii(name)}")
