"""Reviewers that vote, with an error rate that the owner chooses."""

from .calibrated import Calibrated
from .decision import Decision, Review, Ruling, Undecided
from .figures import Report, Tally, Trust
from .learning import Learnt
from .panel import Panel
from .reviewer import ReviewContext, Reviewer
from .seats import Voter
from .strategies import Quorum, Unanimous, WeightedVote
from .votes import Ballot, Case, History, Strategy, Verdict, Vote

__all__ = [
    "Ballot",
    "Calibrated",
    "Case",
    "Decision",
    "History",
    "Learnt",
    "Panel",
    "Quorum",
    "Report",
    "Review",
    "ReviewContext",
    "Reviewer",
    "Ruling",
    "Strategy",
    "Tally",
    "Trust",
    "Unanimous",
    "Undecided",
    "Verdict",
    "Vote",
    "Voter",
    "WeightedVote",
]
