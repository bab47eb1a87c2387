"""`lobes models`."""

import shutil
import sys
from dataclasses import asdict

import click

from ..core.models import MODELS, SLUGS, Model
from .common import json_option, remark, say_json, say_table

# Each column, and the width of terminal from which it is shown.
_COLUMNS = {"slug": 0, "id": 0, "$ in/out": 0, "context": 110, "max out": 110, "cutoff": 110, "status": 0, "about": 150}


@click.command()
@json_option
def models(as_json: bool) -> None:
    """List the models, their slugs and their prices. The JSON form has every fact in the table."""
    if as_json:
        return say_json([asdict(model) | {"slugs": _slugs(model)} for model in MODELS])
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize
    shown = [name for name, least in _COLUMNS.items() if width >= least]
    say_table(shown, ([row[name] for name in shown] for row in map(_row, MODELS)), right=("context", "max out"))
    return remark(
        "Prices are per million tokens. Without its version, a slug names the newest.\n"
        "A Repl takes claude/code, or a slug with code/ after claude/. --json shows all.",
        dim=True,
    )


def _slugs(model: Model) -> list[str]:
    return [slug for slug, named in SLUGS.items() if named is model]


def _row(model: Model) -> dict[str, object]:
    assert model.price
    prices = "/".join(f"{price.normalize():f}" for price in (model.price.input, model.price.output))
    ends = "retired" if model.status == "retired" else "retires"
    status = f"{ends} {model.retires}" if model.retires else model.status
    limits = (f"{limit:,}" for limit in (model.context_window, model.max_output))
    cells = model.slug, model.id, prices, *limits, model.cutoff, status, model.description
    return dict(zip(_COLUMNS, cells, strict=True))
