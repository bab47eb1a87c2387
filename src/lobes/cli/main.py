"""The entry point. It loads only the command that was named, and turns errors into exit codes."""

import gc
import os
import sys
from importlib import import_module
from typing import Any

import click

# Each is the function of that name in the module of that name, or in the module given.
COMMANDS: dict[str, tuple[str, str]] = {
    "ask": ("ask", "Ask for one answer, as text or as typed JSON."),
    "map": ("map", "Ask one question of every row of a file."),
    "eval": ("eval", "Compare models or prompts on the rows of a file."),
    "jobs": ("jobs", "List, export, cancel and erase bulk jobs."),
    "run": ("run", "Send an agent a message, and run its tools until it answers."),
    "chat": ("chat", "Talk with an agent."),
    "approve": ("approve", "Approve the calls that a session waits on."),
    "deny": ("approve", "Deny the calls that a session waits on."),
    "answer": ("approve", "Give the result of an external call that a session waits on."),
    "sessions": ("sessions", "List, read, fork, export and erase sessions."),
    "memory": ("memory", "List, add and delete what an agent remembers."),
    "code": ("code", "Ask Claude Code about a folder, or have it change one."),
    "panel": ("panel", "Have reviewers vote on items, and rule on the doubtful ones."),
    "serve": ("serve", "Serve agents and panels over HTTP, with a console for people."),
    "token": ("token", "Make or revoke a token for a person or a customer."),
    "worker": ("worker", "Do the work that serve and map hand to Temporal."),
    "costs": ("costs", "Show what was spent, and what caching and batches saved."),
    "store": ("store", "Back up a store, move it to PostgreSQL, or upgrade it."),
    "setup": ("setup", "Store a key and your defaults."),
    "doctor": ("doctor", "Show each setting and where it came from."),
    "models": ("models", "List the models, their slugs and their prices."),
    "demo": ("demo", "Take a short tour on the simulator."),
    "simulate": ("simulate", "Serve a simulated Claude API on loopback."),
}

FAILED, WRONG_USAGE, WAITING, INTERRUPTED = 1, 2, 3, 130
OBJECTS_PER_COLLECTION = 50_000


class _Lazy(click.Group):
    def main(self, *args: Any, **options: Any) -> Any:
        # By default the collector walks all that is being imported, again and again, and stalls a busy server.
        gc.set_threshold(OBJECTS_PER_COLLECTION)
        return super().main(*args, **options)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        if name not in COMMANDS:
            return None
        command: click.Command = getattr(import_module(f"lobes.cli.{COMMANDS[name][0]}"), name)
        return command

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if args[0] not in COMMANDS and not ctx.resilient_parsing:
            from difflib import get_close_matches

            for meant in get_close_matches(args[0], COMMANDS, n=1):
                ctx.fail(f"No such command {args[0]!r}. Did you mean {meant!r}?")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            ctx.exit(INTERRUPTED)
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Or the flush at exit fails too.
            ctx.exit(FAILED)
        except Exception as error:
            from ..errors import ApprovalRequired, ConfigError, LobesError
            from .common import remark

            if not isinstance(error, LobesError | OSError):
                raise
            spent = f" ({error.cost})" if isinstance(error, LobesError) and error.usage.requests else ""
            remark(f"lobes: {error}{spent}")
            waiting, misused = isinstance(error, ApprovalRequired), isinstance(error, ConfigError)
            ctx.exit(WAITING if waiting else WRONG_USAGE if misused else FAILED)


@click.group(cls=_Lazy, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="lobes", prog_name="lobes")
def main() -> None:
    """Claude for programs that have to be right.

    Answers go to stdout, all else to stderr.

    Exit codes: 0 done, 1 failed, 2 wrong usage, 3 waiting for a person or a batch.
    """
