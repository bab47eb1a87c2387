"""`lobes models`."""

from dataclasses import asdict

import click

from ..models import MODELS, SLUGS, Model
from .common import json_option, remark, say_json, say_table


@click.command()
@json_option
def models(as_json: bool) -> None:
    """List the models, their slugs and their prices. The JSON form has every fact in the table."""
    if as_json:
        return say_json([asdict(model) | {"slugs": _slugs(model)} for model in MODELS])
    numbers = ("$ in", "$ out", "context", "max out")
    say_table(("slug", "id", *numbers, "cutoff", "status", "description"), map(_row, MODELS), right=numbers)
    return remark("Prices are per million tokens. A Repl takes claude/code, or a slug with code/ after claude/.", True)


def _slugs(model: Model) -> list[str]:
    return [slug for slug, named in SLUGS.items() if named is model]


def _row(model: Model) -> tuple[object, ...]:
    assert model.price
    slugs = " ".join(slug for slug in _slugs(model) if not slug.startswith("claude/code"))
    prices = (f"{price:.2f}" for price in (model.price.input, model.price.output))
    ends = "retired" if model.status == "retired" else "retires"
    status = f"{ends} {model.retires}" if model.retires else model.status
    limits = (f"{limit:,}" for limit in (model.context_window, model.max_output))
    return slugs, model.id, *prices, *limits, model.cutoff, status, model.description
