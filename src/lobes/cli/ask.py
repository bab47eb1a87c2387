"""`lobes ask`."""

import asyncio
import sys
from pathlib import Path
from typing import Any

import click

from ..atom import Atom
from ..events import Reset, Text
from ..result import Result
from ..stream import Stream
from . import common
from .settings import claude_for


@click.command()
@click.argument("prompt", required=False)
@common.model_option
@common.schema_option
@common.brief_option
@common.attach_option
@common.episode_option
@common.max_tokens_option
@common.json_option
def ask(
    prompt: str | None,
    model: str | None,
    schema: Path | None,
    briefs: tuple[str, ...],
    attach: tuple[Path, ...],
    episode: Path | None,
    max_tokens: int | None,
    as_json: bool,
) -> None:
    """Ask for one answer. Piped input goes before PROMPT; the cost goes to stderr."""
    atom = Atom(claude_for(model, max_tokens))
    options: dict[str, Any] = {
        "output": common.read_schema(schema),
        "on": common.read_episode(episode),
        "briefs": common.read_briefs_option(briefs),
        "attach": attach,
    }
    text = common.read_prompt(prompt)
    if not text and not attach:
        raise click.UsageError("give a prompt, or pipe one in")
    # A pipe gets the answer only once it is known to be whole.
    live = sys.stdout.isatty() and not as_json and schema is None
    result = asyncio.run(_shown(atom.stream(text, **options)) if live else atom.ask(text, **options))
    try:
        if episode:
            common.write_private(episode, result.episode.dumps())
    finally:
        common.say_result(result, as_json, typed=schema is not None, shown=live)


async def _shown(stream: Stream[Any]) -> Result[Any]:
    async with stream:
        mid_line = False
        try:
            async for event in stream:
                if isinstance(event, Text):
                    common.say(event.text, end="")
                    mid_line = not event.text.endswith("\n")
                elif isinstance(event, Reset):
                    common.remark(f"\n[discard the above: {event.reason}]")
        finally:
            common.say("", end="\n" if mid_line else "")
        return await stream.result()
