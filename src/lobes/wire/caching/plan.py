"""`Plan`: the cache marks of one request, and what is learned once it has been answered.

Making a plan changes nothing, so a request that is replayed, estimated or refused teaches nothing.
"""

import contextlib
import functools
import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..._util import clock
from ..._util.jsonio import Json, encode
from ..claude import Claude
from ..transcript import Transcript
from . import changes
from .memory import MAX_SENDERS, MAX_SIGHTINGS, MAX_STORED, MEMORY, Habits, Outline, Owner, Sighting, Trail, put
from .policy import LONG, SHORT, Odds, Part, Tally, choose, estimate, rates_of

MAX_MARKS = 4
MAX_DOCUMENTS = 8
"""The most attachments of one message whose ends are considered."""
LEAST_BYTES_PER_TOKEN = 2
BYTES_PER_TOKEN = 4
LEAST_MEDIA_BYTES = 6_000
"""What an image or a PDF counts for, also if the request only refers to it."""
ASSUMED_MIN_CACHEABLE = 512
MAX_REPEATS = 3
CONVERSATION_TRUST = 3
CHANGES_TO_REPORT = 3
LEAST_SKEW_SECONDS = 30

UNLIKELY, POSSIBLE, LIKELY, EXPECTED = Odds(0.1, 0.1), Odds(0.4, 0.4), Odds(0.6, 0.6), Odds(0.8, 0.8)
AFTER_AN_ANSWER, AFTER_AN_APPROVAL = Odds(0.7, 0.9), Odds(0.5, 0.9)

_SETUP = ("tools", "system")
_NO_HABITS = Habits(0, {})
_NOBODY = Owner()


@dataclass(slots=True)
class Reuse:
    """What a caller knows, beforehand, of which parts of its prompt will come again."""

    sender: str
    """Requests with one sender, such as an agent, learn from each other."""
    continues: bool = False
    """Whether the conversation is likely to go on after its first request."""
    waits: bool = False
    """Whether it may have to wait for a person's approval."""
    shared: int | None = None
    """How many of the message's first blocks other requests are known to have too, if the caller has looked."""
    trail: Trail | None = None


class Marks(NamedTuple):
    """The lifetime to ask for at each place, or 0."""

    tools: int = 0
    system: int = 0
    previous: int = 0
    """Where the request before ended. A read looks back only 20 blocks, which may not reach it from the end."""
    blocks: tuple[tuple[int, int], ...] = ()
    """Attachments of the open message, each as its index and its lifetime."""
    end: int = 0

    @property
    def longest(self) -> int:
        return max(self.tools, self.system, self.previous, self.end, *(lifetime for _, lifetime in self.blocks))


NO_MARKS = Marks()


class _Prefix(NamedTuple):
    kind: str
    key: str
    size: int
    """In bytes, from the start of the prompt."""
    block: int = 0


def plan_for(
    claude: Claude, transcript: Transcript, reuse: Reuse | None, schema: Json | None, before: "Plan | None" = None
) -> "Plan | None":
    """`None` where there is nothing to cache. `before` is the plan of the turn's last request."""
    if reuse is None or not claude.cache:
        return None
    least = (transcript.model.min_cacheable or ASSUMED_MIN_CACHEABLE) * LEAST_BYTES_PER_TOKEN
    hidden = len(encode(schema)) if schema and transcript.preamble.size else 0
    if (
        hidden + transcript.size < least
        and not transcript.attachments
        and not transcript.counted * BYTES_PER_TOKEN > least
    ):
        return None
    return Plan(claude, transcript, reuse, schema, least, hidden, before)


class Plan:
    def __init__(
        self,
        claude: Claude,
        transcript: Transcript,
        reuse: Reuse,
        schema: Json | None,
        least: int,
        hidden: int,
        before: "Plan | None",
    ) -> None:
        """No prefix under `least` bytes can be cached. The schema adds `hidden` bytes to each."""
        self._claude, self._reuse, self._least = claude, reuse, least
        self._preamble, self._system = transcript.preamble, transcript.setup.data["system"]
        self._owner = reuse.trail.owner if reuse.trail else _NOBODY
        credential, url = claude.route.address()
        self._endpoint = f"{getattr(claude.route.client, 'base_url', None) or url} {transcript.model.id}"
        self._sender = _key(self._endpoint, reuse.sender)
        # Each of these has a cache of its own. What a scope's people wrote is known in that scope alone.
        shared = _key(self._endpoint, credential, encode(schema) if schema else None)
        own = _key(shared, self._owner.scope or None, claude.thinking, claude.effort)
        self._prefixes = list(_prefixes(transcript, shared, own, hidden))
        self._previous = _key(own, transcript.previous) if transcript.previous else None
        self._follows_answer = not transcript.has_results
        self.marks = NO_MARKS
        self.writes: str | None = None
        """Names the longest prefix that it will write, of those that other conversations can share."""
        self.notice: str | None = None
        """Set by `learn` if the start of the prompt keeps changing."""
        self._lifetimes: list[int] = []
        if before and self._confirms(before):
            self.marks, self._lifetimes = before.marks, before._lifetimes
        else:
            self._choose()

    @property
    def is_written(self) -> bool:
        """Whether another request has by now written what this one `writes`."""
        return bool(_held(MEMORY.sightings.get(self.writes or ""), self._now()))

    def give_up_the_hour(self) -> None:
        """Choose again, for an endpoint that has refused the longer lifetime."""
        put(MEMORY.refuse_an_hour, self._endpoint, None, MAX_SENDERS)
        self._choose()

    def _confirms(self, before: "Plan") -> bool:
        """Whether `before` counted on a return within five minutes, and this is it. Choosing again would agree."""
        marks, (*start, history) = before.marks, before._prefixes
        if not (
            marks.previous == marks.end == SHORT and history.key == self._previous and start == self._prefixes[:-1]
        ):
            return False
        seen = MEMORY.sightings.get(history.key)
        return seen is not None and 0 <= self._now() - seen.at < SHORT

    def _now(self) -> float:
        return clock.now() + MEMORY.skews.get(self._endpoint, 0)

    def _allowed(self) -> tuple[tuple[int, ...], int]:
        """The lifetimes that may be used, and how many marks. The caller's own marks limit both."""
        automatic = self._claude.extra_body.get("cache_control")
        theirs = [*self._preamble.marks, *([automatic] if automatic else ())]
        hours = [isinstance(mark, dict) and mark.get("ttl") == "1h" for mark in theirs]
        allowed: tuple[int, ...]
        if theirs and (automatic or not all(hours)):
            allowed = (LONG,) if all(hours) else (SHORT,)
        elif self._claude.cache is not True:
            allowed = (LONG,) if self._claude.cache == "1h" else (SHORT,)
        elif self._claude.model.known and self._endpoint not in MEMORY.refuse_an_hour:
            allowed = SHORT, LONG
        else:
            allowed = (SHORT,)
        return allowed, MAX_MARKS - len(theirs)

    def _earlier(self, prefix: _Prefix) -> Sighting | None:
        """A history is known by the one that it goes on from."""
        seen = MEMORY.sightings.get(prefix.key)
        return seen or (MEMORY.sightings.get(self._previous) if prefix.kind == "history" and self._previous else None)

    def _next(self, prefix: _Prefix, seen: Sighting | None, now: float) -> tuple[int, Tally]:
        """How often the prefix was sent before, and its returns with this one."""
        if seen is None:
            return int(prefix.kind == "history" and self._previous is not None), Tally()
        repeats = min(seen.repeats + 1, MAX_REPEATS)
        if now < seen.at - LEAST_SKEW_SECONDS:  # The clocks disagree, so the gap is unknown.
            return repeats, seen.returns
        return repeats, seen.returns.sending().returning(now - seen.at)

    def _odds(self, prefix: _Prefix, seen: Sighting | None, now: float, kinds: dict[str, Tally]) -> Odds:
        repeats, returns = self._next(prefix, seen, now)
        if seen and prefix.size > seen.size:  # What a history gains is written, whatever the lifetime.
            size = prefix.size - self._preamble.size
            returns = returns.in_part(size / (size + prefix.size - seen.size))
        # Many conversations may begin before the first goes on.
        trust = CONVERSATION_TRUST if prefix.kind == "history" and self._reuse.continues else 1
        return estimate(returns, kinds.get(f"{prefix.kind}{repeats}", Tally()), self._prior(prefix, repeats), trust)

    def _prior(self, prefix: _Prefix, repeats: int) -> Odds:
        reuse = self._reuse
        if reuse.waits:
            return AFTER_AN_APPROVAL
        if repeats:
            return AFTER_AN_ANSWER if prefix.kind == "history" and self._follows_answer else EXPECTED
        if prefix.kind == "document":
            return POSSIBLE if reuse.shared is None else UNLIKELY
        return LIKELY if prefix.kind in _SETUP or reuse.continues else UNLIKELY

    def _parts(self, now: float) -> list[Part]:
        kinds, parts = MEMORY.habits.get(self._sender, _NO_HABITS).kinds, list[Part]()
        start, ceiling, shared = 0, Odds(1, 1), self._reuse.shared
        for prefix in self._prefixes:
            seen = self._earlier(prefix)
            odds = self._odds(prefix, seen, now, kinds)
            if prefix.kind in _SETUP:
                odds = ceiling = odds.at_most(ceiling)  # Nothing comes again unless the start does.
            is_shared = shared and prefix.kind == "document" and prefix.block < shared
            odds = odds.at_least(EXPECTED) if is_shared else odds.at_most(ceiling)
            parts.append(Part(prefix.size - start, odds, 0 if prefix.kind == "history" else _held(seen, now)))
            start = prefix.size
        for at in reversed(range(len(parts) - 1)):  # A prefix comes again with each longer one.
            size, odds, held = parts[at]
            parts[at] = Part(size, odds.at_least(parts[at + 1].odds), held)
        return parts

    def _choose(self) -> None:
        now, prefixes, (allowed, room) = self._now(), self._prefixes, self._allowed()
        parts = self._parts(now)
        chosen = choose(parts, rates_of(self._claude.price or self._claude.model.price, allowed))
        end = chosen[-1] if prefixes[-1].size >= self._least else 0
        marked = [at for at, it in enumerate(prefixes[:-1]) if chosen[at] and it.size >= self._least]
        previous = 0
        if self._previous:
            held = min(_held(MEMORY.sightings.get(self._previous), now), max(allowed))
            # It lies between the setup and the open message, and so must its lifetime.
            least = max([end, *(chosen[at] for at in marked if prefixes[at].kind == "document")])
            most = min((chosen[at] for at in marked if prefixes[at].kind in _SETUP), default=LONG)
            previous = max(least, min(held and max(held, min(allowed)), most))
        end = end if room > 0 else 0
        previous = previous if room > bool(end) else 0

        def importance(at: int) -> tuple[bool, bool, int]:
            """First where the odds change most: the longest prefix held, the last of a lifetime, the setup's end."""
            ends_something = (parts[at].held and not parts[at + 1].held) or chosen[at] > chosen[at + 1]
            return bool(ends_something), prefixes[at].kind in _SETUP and prefixes[at + 1].kind not in _SETUP, at

        marked = sorted(sorted(marked, key=importance, reverse=True)[: max(0, room - bool(end) - bool(previous))])
        self._lifetimes = [*(chosen[at] if at in marked else 0 for at in range(len(prefixes) - 1)), end]
        setup = {prefixes[at].kind: chosen[at] for at in marked}
        blocks = tuple((prefixes[at].block, chosen[at]) for at in marked if prefixes[at].kind == "document")
        self.marks = Marks(setup.get("tools", 0), setup.get("system", 0), previous, blocks, end)
        shared = [at for at in marked if prefixes[at].block < (self._reuse.shared or 0) or prefixes[at].kind in _SETUP]
        self.writes = prefixes[shared[-1]].key if shared and not parts[shared[-1]].held else None

    def learn(self, sent: float, date: str | None, was_cached: bool) -> None:
        """Record the request, which went out at `sent` and was answered with this `date` header."""
        now, trail = sent + self._skew(sent, date), self._reuse.trail
        habits = MEMORY.habits.get(self._sender, _NO_HABITS)
        kinds, novel = dict(habits.kinds), None
        for prefix, lifetime in zip(self._prefixes, self._lifetimes, strict=True):
            seen = self._earlier(prefix)
            repeats, returns = self._next(prefix, seen, max(now, seen.at) if seen else now)
            if seen:
                kind = f"{prefix.kind}{seen.repeats}"
                kinds[kind] = kinds.get(kind, Tally()).returning(now - seen.at)
            elif prefix.kind in _SETUP:
                novel = novel or prefix.kind
            kind = f"{prefix.kind}{repeats}"
            kinds[kind] = kinds.get(kind, Tally()).sending()
            sighting = Sighting(now, lifetime * was_cached, prefix.size, repeats, returns, self._owner)
            if seen and self._previous and seen is MEMORY.sightings.get(self._previous):
                self._pass_on(self._previous, sighting._replace(lifetime=self.marks.previous, size=seen.size))
            put(MEMORY.sightings, prefix.key, sighting, MAX_SIGHTINGS)
            if trail and (trail.with_messages or prefix.kind in _SETUP):
                put(trail.keys, prefix.key, None, MAX_STORED)
        streak, size = habits.changes, self._preamble.size
        if novel or not self._previous:
            is_alike = abs(size - habits.start_size) <= size // 20 and size >= self._least
            streak = streak + 1 if novel and is_alike else 0
        put(MEMORY.habits, self._sender, Habits(now, kinds, streak, size), MAX_SENDERS)
        if trail:
            put(trail.senders, self._sender, None, MAX_STORED)
        self.notice = self._changing(novel, streak) if novel and streak else None

    def _pass_on(self, key: str, new: Sighting) -> None:
        """Update a history that has been continued. Few are continued twice, so it is the first to be dropped."""
        MEMORY.sightings[key] = new
        with contextlib.suppress(KeyError):
            MEMORY.sightings.move_to_end(key, last=False)
        if trail := self._reuse.trail:
            trail.keys.pop(key, None)

    def _skew(self, sent: float, date: str | None) -> float:
        """Lifetimes run by the endpoint's clock, which also gives the machines that share a store one time."""
        if (theirs := clock.http_date(date)) is None:
            return MEMORY.skews.get(self._endpoint, 0)
        agrees = sent - LEAST_SKEW_SECONDS < theirs < clock.now() + LEAST_SKEW_SECONDS
        put(MEMORY.skews, self._endpoint, skew := 0 if agrees else theirs - clock.now(), MAX_SENDERS)
        return skew

    def _changing(self, kind: str, streak: int) -> str | None:
        before = MEMORY.outlines.get(self._sender)
        put(MEMORY.outlines, self._sender, Outline(self._owner, changes.checksums(self._system)), MAX_SENDERS)
        if streak < CHANGES_TO_REPORT:
            return None
        where = "the tools" if kind == "tools" else "the system prompt"
        is_ours = kind == "system" and before and before.owner.scope == self._owner.scope
        if is_ours and before and (place := changes.first_change(self._system, before.checksums)):
            where += f" ({place})"
        return (
            f"the start of the prompt keeps changing, in {where}, so no call can read it from another's prompt cache: "
            "move what changes, such as the time, into the message"
        )


def _prefixes(transcript: Transcript, shared: str, own: str, hidden: int) -> Iterator[_Prefix]:
    """Each place where a mark can go, in the order of the prompt. The last is the end of the messages."""
    preamble = transcript.preamble
    if preamble.markable >= 0:
        yield _Prefix("tools", _key(shared, preamble.tools_digest), hidden + preamble.tools_size)
    if preamble.system:
        yield _Prefix("system", _key(shared, transcript.setup_digest), hidden + preamble.size)
    size, extra, attachments = hidden + preamble.size + transcript.closed_size, 0, transcript.attachments
    if attachments:
        considered = _considered(attachments)
        for index, (block, digest) in enumerate(zip(attachments, transcript.attachment_digests(), strict=True)):
            extra += 0 if b'"type":"text"' in block[:200] else max(0, LEAST_MEDIA_BYTES - len(block))
            size += len(block)
            if index in considered:
                yield _Prefix("document", _key(own, digest), size + extra, index)
    size = max(hidden + transcript.size + extra, transcript.counted * BYTES_PER_TOKEN)
    yield _Prefix("history", _key(own, transcript.current), size)


def _considered(attachments: Sequence[bytes]) -> set[int]:
    """The last, and the largest of the others."""
    ranked = sorted(range(len(attachments)), key=lambda at: (at == len(attachments) - 1, len(attachments[at])))
    return set(ranked[-MAX_DOCUMENTS:])


def _held(seen: Sighting | None, now: float) -> int:
    return seen.lifetime if seen and -LEAST_SKEW_SECONDS < now - seen.at < seen.lifetime else 0


@functools.lru_cache(64)
def _key(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
