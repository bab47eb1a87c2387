"""What a person is shown before ruling. An auditor who knew how the panel leans would follow it."""

import hashlib
from dataclasses import replace
from typing import NamedTuple

from .decision import Decision
from .panel import Panel
from .strategies import Quorum, Unanimous, WeightedVote
from .votes import Verdict


class Shown(NamedTuple):
    decision: Decision
    """If it is `blind`, it has no votes and no estimate."""
    blind: bool
    audit: bool
    """It is an audit, and that may be said."""


def shown(panel: Panel, decision: Decision) -> Shown:
    """If only one position may be automatic, an audit is known to lean to it. So other items look the same."""
    if decision.status == "resolved":
        return Shown(decision, False, decision.audit)
    would_tell = panel.auto is not None and len(set(panel.auto) & set(decision.positions)) == 1
    if not (decision.audit or (would_tell and _is_decoy(panel, decision))):
        return Shown(decision, False, False)
    why = "drawn at random for " + ("a blind review" if would_tell else "an audit")
    return Shown(replace(decision, votes=(), verdict=Verdict(None, why)), True, not would_tell)


def _is_decoy(panel: Panel, decision: Decision) -> bool:
    """Half of the items, the same in every process. A fixed rule has no audits to hide, and a veto must be read."""
    if decision.vetoed or isinstance(panel.strategy, Quorum | Unanimous | WeightedVote):
        return False
    return hashlib.sha256(f"{panel.name}\0{decision.id}".encode()).digest()[0] < 128
