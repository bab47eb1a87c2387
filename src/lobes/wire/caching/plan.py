"""`Plan`: the cache marks of one request, and what is learned once it has been answered.

Making a plan changes nothing, so a request that is replayed, estimated or refused teaches nothing.
"""

import contextlib
import functools
import hashlib
import math
from collections import OrderedDict

from ..._util import clock
from ..._util.jsonio import Json, encode
from ..claude import Claude
from ..transcript import Transcript
from . import changes, flights
from .marks import NO_MARKS, Marks, Reuse
from .memory import MAX_SENDERS, MAX_SIGHTINGS, MAX_STORED, MEMORY, Habits, Outline, Owner, Sighting, put
from .policy import LONG, SHORT, Odds, Part, Tally, choose, estimate, rates_of
from .prefixes import BYTES_PER_TOKEN, SETUP, Prefix, fork_key, history_of, key_of, prefixes_of

MAX_MARKS = 4
LEAST_BYTES_PER_TOKEN, MOST_BYTES_PER_TOKEN = 2, 5
MAX_SCHEMAS = 16
ASSUMED_MIN_CACHEABLE = 512
MAX_REPEATS = 3
TRUST = 3
"""How many observations a prior is worth, where many prefixes may be sent before the first comes again."""
IGNORED = -1
"""In place of a lifetime: the prefix had a mark, and the endpoint cached nothing."""
RELEARN_SECONDS = 10
LEAST_SKEW_SECONDS = 30

UNLIKELY, POSSIBLE, LIKELY, EXPECTED = Odds(0.1, 0.1), Odds(0.4, 0.4), Odds(0.6, 0.6), Odds(0.8, 0.8)
AFTER_AN_ANSWER, AFTER_AN_APPROVAL, NEVER = Odds(0.7, 0.9), Odds(0.5, 0.9), Odds(0, 0)

_NO_HABITS = Habits(0, {})
_NOBODY = Owner()
_schemas: OrderedDict[int, tuple[Json, bytes]] = OrderedDict()


def plan_for(
    claude: Claude,
    transcript: Transcript,
    reuse: Reuse | None,
    schema: Json | None,
    body: Json | None = None,
    before: "Plan | None" = None,
) -> "Plan | None":
    """`None` where there is nothing to cache. `before` is the plan of the turn's last request."""
    if reuse is None or not claude.cache:
        return None
    if before and before.carry_on(claude, transcript, schema):
        return before
    least = (transcript.model.min_cacheable or ASSUMED_MIN_CACHEABLE) * LEAST_BYTES_PER_TOKEN
    hidden = len(_encoded(schema)) if schema and transcript.preamble.size else 0
    size, name = hidden + transcript.size, (transcript.model.id, transcript.setup_digest, hidden)
    is_small = size < least or size <= MEMORY.too_small.get(name, 0)
    if is_small and not transcript.attachments and transcript.counted * BYTES_PER_TOKEN <= least:
        return None
    return Plan(claude, transcript, reuse, schema, body and body.get("tool_choice"), least, name)


class Plan:
    def __init__(
        self,
        claude: Claude,
        transcript: Transcript,
        reuse: Reuse,
        schema: Json | None,
        tool_choice: object,
        least: int,
        name: tuple[str, str, int],
    ) -> None:
        """No prefix under `least` bytes can be cached. `name` is the model, the setup and the size of the schema."""
        self._claude, self._reuse, self._schema, self._least, self._name = claude, reuse, schema, least, name
        self._preamble, self._system = transcript.preamble, transcript.setup.data["system"]
        self._owner = reuse.trail.owner if reuse.trail else _NOBODY
        credential, url = claude.route.address()
        self._endpoint = f"{getattr(claude.route.client, 'base_url', None) or url} {transcript.model.id}"
        self._sender = _key(self._endpoint, reuse.sender)
        # Each of these has a cache of its own. What a scope's people wrote is known in that scope alone.
        shared = _key(self._endpoint, credential, _encoded(schema) if schema else None)
        self._own = _key(shared, self._owner.scope or None, claude.thinking, claude.effort, str(tool_choice))
        self._prefixes = list(prefixes_of(transcript, shared, self._own, name[2], reuse.shared))
        self._previous = key_of(self._own, transcript.previous) if transcript.previous else None
        self._closed_size = name[2] + transcript.preamble.size + transcript.closed_size
        self._part_at_a_fork()
        self._prompt, self._follows_answer = transcript.current, not transcript.has_results
        self._steps = 0
        """How many requests it has been carried on for."""
        self._sent = self._learned = -math.inf
        self.marks, self._lifetimes = NO_MARKS, list[int]()
        self._places: dict[str, bool] = {}
        """The prefixes that are worth waiting for, shortest first, and whether each has a mark."""
        self.notice: str | None = None
        """Set by `learn` if the start of the prompt keeps changing."""
        self._choose_or_repeat()

    def _part_at_a_fork(self) -> None:
        """A history that was continued before, such as a set of examples, comes again whether or not this one does."""
        if self._previous and (seen := MEMORY.sightings.get(key := fork_key(self._previous))):
            at = sum(it.kind in SETUP for it in self._prefixes)
            size = min(max(seen.size, self._closed_size), self._prefixes[at].size)
            self._prefixes.insert(at, Prefix("fork", key, size))
            self._previous = None

    def carry_on(self, claude: Claude, transcript: Transcript, schema: Json | None) -> bool:
        """Become the plan of a tool loop's next request, if that is the quick return which the marks counted on."""
        if not (
            self.marks.previous == self.marks.end == SHORT
            and transcript.previous == self._prompt
            and (claude, transcript.preamble) == (self._claude, self._preamble)
            and schema is self._schema
            and (len(self._prefixes) == 1 or self._prefixes[-2].kind in SETUP)
            and 0 <= clock.now() - self._sent < SHORT
        ):
            return False
        self._previous, self._prompt = self._prefixes[-1].key, transcript.current
        self._prefixes[-1] = history_of(transcript, self._own, self._name[2])
        self._steps += 1
        return True

    def take_cold(self) -> dict[str, bool]:
        """The prefixes that the cache lacks, and whether this request writes each. They are given out once."""
        places, self._places = self._places, {}
        if not places:
            return places
        now, sightings = self._now(), MEMORY.sightings
        return {key: is_marked for key, is_marked in places.items() if _is_cold(sightings.get(key), now)}

    def give_up_the_hour(self) -> None:
        """Choose again, for an endpoint that has refused the longer lifetime."""
        put(MEMORY.refuse_an_hour, self._endpoint, None, MAX_SENDERS)
        self._choose()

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

    def _earlier(self, prefix: Prefix) -> Sighting | None:
        """A history is known by the one that it goes on from."""
        seen = MEMORY.sightings.get(prefix.key)
        return seen or (MEMORY.sightings.get(self._previous) if prefix.kind == "history" and self._previous else None)

    def _next(self, prefix: Prefix, seen: Sighting | None, now: float) -> tuple[int, Tally]:
        """How often the prefix was sent before, and its returns with this one."""
        if seen is None:
            return int(prefix.kind == "history" and self._previous is not None), Tally()
        repeats = min(seen.repeats + 1, MAX_REPEATS)
        if now < seen.at - LEAST_SKEW_SECONDS:  # The clocks disagree, so the gap is unknown.
            return repeats, seen.returns
        return repeats, seen.returns.sending().returning(now - seen.at)

    def _odds(self, prefix: Prefix, seen: Sighting | None, now: float, kinds: dict[str, Tally]) -> Odds:
        repeats, returns = self._next(prefix, seen, now)
        if seen and prefix.size > seen.size:  # What a history gains is written, whatever the lifetime.
            size = prefix.size - self._preamble.size
            returns = returns.in_part(size / (size + prefix.size - seen.size))
        is_patient = self._reuse.continues if prefix.kind == "history" else prefix.kind == "document" and not repeats
        trust = TRUST if is_patient else 1
        return estimate(returns, kinds.get(_kind(prefix, repeats), Tally()), self._prior(prefix, repeats), trust)

    def _prior(self, prefix: Prefix, repeats: int) -> Odds:
        reuse = self._reuse
        if reuse.waits:
            return AFTER_AN_APPROVAL
        if repeats:
            return AFTER_AN_ANSWER if prefix.kind == "history" and self._follows_answer else EXPECTED
        if prefix.kind == "document":
            return POSSIBLE if reuse.shared is None else UNLIKELY
        return LIKELY if prefix.kind in SETUP or reuse.continues else UNLIKELY

    def _parts(self, now: float) -> list[Part]:
        kinds, parts = MEMORY.habits.get(self._sender, _NO_HABITS).kinds, list[Part]()
        start, ceiling, shared = 0, Odds(1, 1), self._reuse.shared
        for prefix in self._prefixes:
            seen = self._earlier(prefix)
            odds = self._odds(prefix, seen, now, kinds)
            is_setup = prefix.kind in SETUP
            is_shared = shared is not None and (is_setup or (prefix.kind == "document" and prefix.block < shared))
            if self._reuse.ends and not is_setup:
                odds = NEVER
            elif is_shared or prefix.key in flights.sending:
                odds = odds.at_least(EXPECTED)
            else:
                odds = odds.at_most(ceiling)  # Nothing comes again unless the start does.
            ceiling = odds if is_setup else ceiling
            parts.append(Part(prefix.size - start, odds, 0 if prefix.kind == "history" else _held(seen, now)))
            start = prefix.size
        for at in reversed(range(len(parts) - 1)):  # A prefix comes again with each longer one.
            size, odds, held = parts[at]
            parts[at] = Part(size, odds.at_least(parts[at + 1].odds), held)
        return parts

    def _choose_or_repeat(self) -> None:
        """New questions behind a familiar setup all get the same marks, so those are chosen only now and then."""
        *start, history = self._prefixes
        claude, reuse, now, case = self._claude, self._reuse, self._now(), None
        is_new = not (self._previous or history.key in MEMORY.sightings or history.key in flights.sending)
        if is_new and start and start[-1].kind in SETUP and (seen := MEMORY.sightings.get(start[-1].key)):
            settings = self._allowed(), claude.price, reuse.continues, reuse.waits
            case = (start, settings) if seen.repeats == MAX_REPEATS and not _is_cold(seen, now) else None
        latest = MEMORY.choices.get(self._sender)
        if case and latest and latest[0] == case and 0 <= now - latest[1] < RELEARN_SECONDS:
            self.marks, self._lifetimes = latest[2:]
            return
        self._choose()
        case = None if self.marks.end else case
        put(MEMORY.choices, self._sender, (case, now, self.marks, self._lifetimes), MAX_SENDERS)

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
            most = min((chosen[at] for at in marked if prefixes[at].kind in SETUP), default=LONG)
            previous = max(least, min(held and max(held, min(allowed)), most))
        end = end if room > 0 else 0
        previous = previous if room > bool(end) else 0

        def importance(at: int) -> tuple[bool, bool, int]:
            """First where the odds change most: the longest prefix held, the last of a lifetime, the setup's end."""
            ends_something = (parts[at].held and not parts[at + 1].held) or chosen[at] > chosen[at + 1]
            ends_start = prefixes[at].kind != "document" and prefixes[at + 1].kind not in SETUP
            return bool(ends_something), ends_start, at

        marked = sorted(sorted(marked, key=importance, reverse=True)[: max(0, room - bool(end) - bool(previous))])
        self._lifetimes = [*(chosen[at] if at in marked else 0 for at in range(len(prefixes) - 1)), end]
        setup = {prefixes[at].kind: chosen[at] for at in marked}
        blocks = tuple((prefixes[at].block, chosen[at]) for at in marked if prefixes[at].kind == "document")
        self.marks = Marks(setup.get("tools", 0), setup.get("system", 0), setup.get("fork", previous), blocks, end)
        places = [(it.key, it.size, bool(lifetime)) for it, lifetime in zip(prefixes, self._lifetimes, strict=True)]
        if self._previous and previous:
            places.insert(sum(it.kind in SETUP for it in prefixes), (self._previous, prefixes[-1].size, True))
        self._places = {key: is_marked for key, size, is_marked in places if size >= 2 * self._least}

    def learn(self, sent: float, date: str | None, usage: Json) -> None:
        """Record the request, which went out at `sent` and was answered with this `date` header."""
        self._sent = sent
        if self._steps > MAX_REPEATS and sent - self._learned < RELEARN_SECONDS and self._follow(sent):
            return
        was_cached = bool(usage.get("cache_creation_input_tokens") or usage.get("cache_read_input_tokens"))
        if not was_cached:
            self._note_too_small(usage.get("input_tokens"))
        now, trail, self._learned = sent + self._skew(sent, date), self._reuse.trail, sent
        habits = MEMORY.habits.get(self._sender, _NO_HABITS)
        kinds, novel, read = dict(habits.kinds), None, self._setup_read(usage)
        for prefix, lifetime in zip(self._prefixes, self._lifetimes, strict=True):
            seen = self._earlier(prefix)
            if prefix in read and (seen is None or now - seen.at >= max(self._allowed()[0])):
                # Another process sent it lately, so the mark paid as if this one had.
                at = now - lifetime + 1
                seen = seen._replace(at=at) if seen else Sighting(at, lifetime, prefix.size, 0, Tally(), self._owner)
            repeats, returns = self._next(prefix, seen, max(now, seen.at) if seen else now)
            if seen:
                kind = _kind(prefix, seen.repeats)
                kinds[kind] = kinds.get(kind, Tally()).returning(now - seen.at)
            elif prefix.kind in SETUP:
                novel = novel or prefix.kind
            kind = _kind(prefix, repeats)
            kinds[kind] = kinds.get(kind, Tally()).sending()
            kept = IGNORED if lifetime and not was_cached else lifetime
            sighting = Sighting(now, kept, prefix.size, repeats, returns, self._owner)
            if prefix.kind == "history" and self._previous:
                self._pass_on(self._previous, sighting._replace(lifetime=self.marks.previous))
            put(MEMORY.sightings, prefix.key, sighting, MAX_SIGHTINGS)
            if trail and (trail.with_messages or prefix.kind in SETUP):
                put(trail.keys, prefix.key, None, MAX_STORED)
        streak, size = habits.changes, self._preamble.size
        if novel or not self._previous:
            is_alike = abs(size - habits.start_size) <= size // 20 and size >= self._least
            streak = streak + 1 if novel and is_alike else 0
        put(MEMORY.habits, self._sender, Habits(now, kinds, streak, size), MAX_SENDERS)
        if trail:
            put(trail.senders, self._sender, None, MAX_STORED)
        self.notice = self._changing(novel, streak) if novel and streak else None

    def _setup_read(self, usage: Json) -> list[Prefix]:
        """The parts of the setup that were surely read: the first with a mark, or all if nothing was written."""
        if not usage.get("cache_read_input_tokens"):
            return []
        marked = [it for it, kept in zip(self._prefixes, self._lifetimes, strict=True) if kept and it.kind in SETUP]
        return marked[:1] if usage.get("cache_creation_input_tokens") else marked

    def _follow(self, sent: float) -> bool:
        """Only move the history's sighting along, since one more quick step of a loop changes no odds."""
        if (seen := MEMORY.sightings.pop(previous := self._previous or "", None)) is None:
            return False
        _, key, size, _ = self._prefixes[-1]
        now = sent + MEMORY.skews.get(self._endpoint, 0)
        put(MEMORY.sightings, key, Sighting(now, seen.lifetime, size, *seen[3:]), MAX_SIGHTINGS)
        if (trail := self._reuse.trail) and trail.with_messages:
            trail.keys.pop(previous, None)
            put(trail.keys, key, None, MAX_STORED)
        return True

    def _note_too_small(self, tokens: object) -> None:
        """Only the API's count tells whether a prompt near the minimum is under it."""
        size, minimum = self._prefixes[-1].size, self._least // LEAST_BYTES_PER_TOKEN
        if isinstance(tokens, int) and tokens < minimum and size < minimum * MOST_BYTES_PER_TOKEN:
            put(MEMORY.too_small, self._name, max(size, MEMORY.too_small.get(self._name, 0)), MAX_SENDERS)

    def _pass_on(self, key: str, new: Sighting) -> None:
        """Update a history that has been continued, and note it as a place where another may fork.

        Few are continued twice, so it is the first to be dropped, unless it came from elsewhere.
        """
        sightings, trail, fork = MEMORY.sightings, self._reuse.trail, fork_key(key)
        if seen := sightings.get(key):
            _put_oldest(key, new._replace(size=seen.size))
        if trail:
            trail.keys.pop(key, None)
        if fork in sightings or self._steps or not self._follows_answer:  # Nothing forks in the middle of a turn.
            return
        new = new._replace(size=seen.size if seen else self._closed_size)
        if seen and seen.owner == self._owner:
            _put_oldest(fork, new)
        else:
            put(sightings, fork, new, MAX_SIGHTINGS)
            if trail and trail.with_messages:
                put(trail.keys, fork, None, MAX_STORED)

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
        if streak < changes.TIMES_TO_REPORT:
            return None
        if kind == "system" and before and before.owner.scope == self._owner.scope:
            return changes.notice(kind, changes.first_change(self._system, before.checksums))
        return changes.notice(kind, None)


def _encoded(schema: Json) -> bytes:
    """A type's schema is one object, which is kept here so that its id stays its own."""
    if (known := _schemas.get(id(schema))) is None:
        put(_schemas, id(schema), known := (schema, encode(schema)), MAX_SCHEMAS)
    return known[1]


def _kind(prefix: Prefix, repeats: int) -> str:
    """The name of its tally among a sender's habits. A fork was first sent as a history, and counts as its return."""
    return f"{'history' if prefix.kind == 'fork' else prefix.kind}{repeats}"


def _put_oldest(key: str, sighting: Sighting) -> None:
    put(MEMORY.sightings, key, sighting, MAX_SIGHTINGS)
    with contextlib.suppress(KeyError):
        MEMORY.sightings.move_to_end(key, last=False)


def _is_cold(seen: Sighting | None, now: float) -> bool:
    """Whether a mark would write it."""
    return not (seen and seen.lifetime == IGNORED) and not _held(seen, now)


def _held(seen: Sighting | None, now: float) -> int:
    return seen.lifetime if seen and seen.lifetime > 0 and -LEAST_SKEW_SECONDS < now - seen.at < seen.lifetime else 0


@functools.lru_cache(64)
def _key(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
