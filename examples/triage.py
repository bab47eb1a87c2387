"""Pick the cheapest model that is good enough, then triage: python examples/triage.py GOLD TICKETS OUT.xlsx

Both tables have a column `text`, and GOLD also has `team`. Run it again, and nothing is paid for twice.
"""

import sys
from typing import Literal

from pydantic import BaseModel

import lobes

MODELS = ["claude/haiku", "claude/sonnet"]  # The cheapest first, and the one to match last.
TOLERANCE = 0.05


class Triage(BaseModel):
    team: Literal["billing", "shipping", "other"]
    urgent: bool


def prompt(text: str) -> str:
    return f"Triage this support ticket.\n\n{text}"


def pick_model(gold_file: str) -> str:
    gold = lobes.read_table(gold_file, needs=["text", "team"])
    prompts, labels = [prompt(row["text"]) for row in gold], [{"team": row["team"]} for row in gold]
    scores = lobes.evaluate_sync(MODELS, prompts, expected=labels, output=Triage, job="gold", store="triage.db")
    print(scores)
    # With too few labels the interval is wide, and the last model is kept.
    good = [it.name for it in scores if it.difference and it.difference.interval[0] > -TOLERANCE]
    return good[0] if good else MODELS[-1]


def main(gold_file: str, tickets_file: str, out: str) -> None:
    model = pick_model(gold_file)
    tickets = lobes.read_table(tickets_file, needs=["text"])
    prompts = (lobes.Prompt(prompt(ticket["text"]), key=ticket["text"]) for ticket in tickets if ticket["text"])
    rows = lobes.Atom(model).map_sync(prompts, output=Triage, job="tickets", store="triage.db", budget=20)
    with lobes.write_table(out, ["text", *Triage.model_fields, "error"]) as sheet:
        for row in rows:
            answer = row.result.output.model_dump() if row.result else {"error": str(row.error)}
            sheet.write({"text": row.key, **answer})
    print(f"{model} triaged {tickets_file}")


if __name__ == "__main__":
    main(*sys.argv[1:4])
