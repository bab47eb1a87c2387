"""`lobes ask`."""

import asyncio
from pathlib import Path
from typing import Any

import click

from ..atom import Atom
from . import common
from .screen import Screen
from .settings import claude_for, recording


@click.command()
@click.argument("prompt", required=False)
@common.model_option
@common.effort_option
@common.schema_option
@common.brief_option
@common.attach_option
@common.cite_option
@common.episode_option
@common.max_tokens_option
@common.store_option
@common.json_option
def ask(
    prompt: str | None,
    model: str | None,
    effort: str | None,
    schema: str | None,
    briefs: tuple[str, ...],
    attach: tuple[Path, ...],
    cite: bool,
    episode: Path | None,
    max_tokens: int | None,
    store: str | None,
    as_json: bool,
) -> None:
    """Ask for one answer. Piped input goes before PROMPT; the cost goes to stderr."""
    atom = Atom(claude_for(model, max_tokens, effort=effort))
    options: dict[str, Any] = {
        "output": common.read_schema(schema),
        "on": common.read_episode(episode),
        "briefs": common.read_briefs_option(briefs),
        "attach": common.attachments(attach, cite),
    }
    text = common.read_prompt(prompt)
    if not text and not attach:
        raise click.UsageError("give a prompt, or pipe one in")
    screen = Screen(live=not as_json and schema is None)
    with recording("ask", store):
        result = screen.follow(atom.stream(text, **options)) if screen.live else asyncio.run(atom.ask(text, **options))
    try:
        if episode:
            common.write_private(episode, result.episode.dumps())
    finally:
        common.say_result(result, as_json, typed=schema is not None, shown=screen.shown)
