"""Simulated reviewers with known faults, and the real judges of LLMBar."""

import csv
import random
from dataclasses import dataclass, replace

from lobes.panel.backtest import replay
from lobes.panel.votes import Ballot, Vote


@dataclass(frozen=True)
class Jury:
    """One reviewer for each accuracy in `skill`, which becomes `later` halfway."""

    skill: tuple
    later: tuple = ()
    prior: tuple = (1, 1)
    clones: int = 1
    turnout: float = 1.0
    traps: float = 0.0  # The share of items on which all give the same wrong answer.
    timid: bool = False  # Whether confidence runs lower on wrong votes.
    items: int = 400

    def sit(self, seed):
        rng = random.Random(seed)
        positions = ["approve", "reject", "defer", "refer"][: len(self.prior)]
        ballots, truth = [], {}
        for index in range(self.items):
            truth[f"i{index}"] = right = rng.choices(positions, self.prior)[0]
            wrong = [position for position in positions if position != right]
            trapped, votes = rng.random() < self.traps, {}
            for seat, skill in enumerate(self.later if self.later and index >= self.items // 2 else self.skill):
                position = wrong[0] if trapped else right if rng.random() < skill else rng.choice(wrong)
                vote = Vote(position, rng.uniform(0.5, 1) - 0.25 * (position != right) if self.timid else 1)
                for copy in range(self.clones):
                    votes[f"r{seat}.{copy}"] = vote if rng.random() < self.turnout else None
            ballots.append(Ballot(f"i{index}", positions, votes, positions))
        return ballots, truth


class Categories:
    """The same seats, as another jury in each category."""

    def __init__(self, *juries):
        self.juries = juries

    def sit(self, seed):
        ballots, truth = [], {}
        for at, jury in enumerate(self.juries):
            own, answers = jury.sit(f"{seed}/{at}")
            ballots += (replace(it, id=f"{at}/{it.id}", category=str(at)) for it in own)
            truth |= {f"{at}/{id}": answer for id, answer in answers.items()}
        return random.Random(seed).sample(ballots, len(ballots)), truth


class LLMBar:
    def __init__(self, folder, easy_first=False):
        self.easy_first = easy_first
        with open(folder / "truth.csv") as truth, open(folder / "votes.csv") as votes:
            self.truth = {row["item"]: row["position"] for row in csv.DictReader(truth)}
            self.votes = {(row["item"], row["voter"]): Vote(row["position"]) for row in csv.DictReader(votes)}
        self.voters = sorted({voter for _, voter in self.votes})

    def sit(self, seed):
        order = random.Random(seed).sample(list(self.truth), len(self.truth))
        if self.easy_first:
            order.sort(key=lambda item: not item.startswith("natural"))
        cast = {item: {voter: self.votes.get((item, voter)) for voter in self.voters} for item in order}
        return [Ballot(item, ["1", "2"], votes, ["1", "2"]) for item, votes in cast.items()], self.truth


def outcomes(strategy, jury, seed, ask="all"):
    """For each item: True if decided alone and wrongly, False if alone and rightly, None if sent to a person."""
    ballots, truth = jury.sit(seed)
    verdicts = zip(ballots, replay(strategy, ballots, truth, ask=ask), strict=True)
    return [verdict.position != truth[ballot.id] if verdict.automatic else None for ballot, verdict in verdicts]


def pooled(runs):
    """The share of automatic decisions that were wrong, and the share of items sent to a person."""
    flat = [outcome for run in runs for outcome in run]
    return flat.count(True) / max(1, len(flat) - flat.count(None)), flat.count(None) / len(flat)
