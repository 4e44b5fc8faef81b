"""Limit how fast one provider key is used, by all swarms on all nodes. This does no I/O and is given the time.

The user's settings limit the key as a whole. A provider's own limits are for each model, so they are learned for each
(`model_limits.py`).

A block is one slot for many calls. It never queues: it gets a fair share of what the queued calls leave.
"""

from __future__ import annotations

import math
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterator
from typing import NamedTuple

from shoal.runtime.models.types import Usage
from shoal.runtime.protocol.permits import BlockReport, CallOutcome
from shoal.runtime.protocol.swarm_config import RateSettings
from shoal.runtime.supervisor.model_limits import MAX_CONCURRENCY, LastMinute, ModelLimits, QueueKey, Slot

CACHE_SECONDS = 240.0
WARMING_SECONDS = 2.0
MAX_BLOCK_CALLS = 4096
BLOCK_RATE_SHARE = 1 / 8
"""The blocks together may hold this part of a limit per minute."""


class Allowance(NamedTuple):
    """What a block may do: the calls at once, the calls that may start, and the tokens of those."""

    concurrency: int = 0
    calls: int = 0
    tokens: float = 0
    may_grow: bool = False


class _CachedPrefix(NamedTuple):
    warm_at: float
    used_at: float


class RateLimiter:
    """Grants slots for one key. Queue a slot with `request`, poll `grant`, and call `release` when the call ends."""

    def __init__(self) -> None:
        self.settings = RateSettings()
        self.held: dict[Slot, None] = {}
        self._in_flight = 0
        self._blocks: dict[Slot, bool] = {}
        """The held slots that are blocks, and whether each wants more calls at once."""
        self._outdated: dict[Slot, None] = {}
        self._models: defaultdict[str, ModelLimits] = defaultdict(ModelLimits)
        self._waiting: dict[QueueKey, deque[Slot]] = {}
        """A queue for each swarm and model, and a separate one for its interactive calls."""
        self._held_by: Counter[str] = Counter()
        self._recent = LastMinute()
        self._prefixes: OrderedDict[str, _CachedPrefix] = OrderedDict()
        """The prompt prefixes that the provider is thought to have cached, least recently used first."""

    @property
    def has_waiters(self) -> bool:
        return bool(self._waiting)

    @property
    def _max_concurrent(self) -> int:
        return self.settings.max_concurrent or MAX_CONCURRENCY

    @property
    def _rates(self) -> tuple[float, float]:
        return self.settings.requests_per_minute or math.inf, self.settings.tokens_per_minute or math.inf

    def waiting(self) -> Iterator[Slot]:
        return (slot for slots in self._waiting.values() for slot in slots)

    def limits_of(self, model: str) -> ModelLimits:
        return self._models[model]

    def is_unconstrained(self, now: float) -> bool:
        """Return whether no limit applies now, so that agents may keep their slots from one call to the next."""
        if self._waiting or self.settings.requests_per_minute or self.settings.tokens_per_minute:
            return False
        return not any(self._blocks.values()) and all(limits.is_unconstrained(now) for limits in self._models.values())

    def is_delaying(self, swarm: str) -> bool:
        """Return whether a swarm has calls that wait for a slot, or a block with fewer calls at once than it wants."""
        has_waiters = any(key.swarm == swarm for key in self._waiting)
        return has_waiters or any(wants_more and block.swarm == swarm for block, wants_more in self._blocks.items())

    def limit_reached(self, slot: Slot, now: float) -> str:
        """Name the limit that keeps a slot waiting."""
        if self._in_flight >= self._max_concurrent:
            return "the max_concurrent setting"
        if not self._recent.has_room(self._models[slot.model].estimate(slot), *self._rates, now):
            return "requests_per_minute or tokens_per_minute in the settings"
        return "Shoal's estimate of the provider's rate limit"

    def request(self, slot: Slot) -> None:
        self._waiting.setdefault(slot.queue, deque()).append(slot)

    def grant(self, now: float) -> list[Slot]:
        """Grant the slots that the limits allow. Interactive calls go first, then the swarm that holds the fewest."""
        for limits in self._models.values():
            limits.grow_if_accepted(now)
        granted = []
        blocked: set[str] = set()  # the models whose next call must wait, which smaller calls may not overtake
        while self._in_flight < self._max_concurrent:
            heads = (slots[0] for key, slots in self._waiting.items() if key.model not in blocked)
            ready = [slot for slot in heads if self._is_warm(slot.prefix, now)]
            if not ready:
                break
            slot = min(ready, key=lambda slot: (not slot.interactive, self._held_by[slot.swarm]))
            limits = self._models[slot.model]
            if not limits.allows(slot, now):
                blocked.add(slot.model)
                continue
            if not self._recent.has_room(limits.estimate(slot), *self._rates, now):
                break
            slots = self._waiting.pop(slot.queue)
            granted.append(slots.popleft())
            if slots:
                self._waiting[slot.queue] = slots  # at the back, so that equals take turns
            self._hold(slot, now)
        wanted = {key.model for key in self._waiting}
        for model, limits in self._models.items():
            limits.is_full = model in wanted and limits.held >= int(limits.concurrency)
        return granted

    def _is_warm(self, prefix: str | None, now: float) -> bool:
        """Return False while an earlier call is still putting this prefix in the provider's cache."""
        return prefix is None or prefix not in self._prefixes or now >= self._prefixes[prefix].warm_at

    def _hold(self, slot: Slot, now: float) -> None:
        slot.granted, self.held[slot], limits = now, None, self._models[slot.model]
        limits.last_granted_at = now
        self._count_in_flight(slot, slot.width)
        for recent in (self._recent, limits.recent):
            recent.count(slot, limits.estimate(slot))
        if slot.prefix:
            while self._prefixes and now - next(iter(self._prefixes.values())).used_at >= CACHE_SECONDS:
                self._prefixes.popitem(last=False)
            known = self._prefixes.pop(slot.prefix, None)
            self._prefixes[slot.prefix] = _CachedPrefix(known.warm_at if known else now + WARMING_SECONDS, now)

    def _count_in_flight(self, slot: Slot, change: int) -> None:
        self._in_flight += change
        self._models[slot.model].held += change
        self._held_by[slot.swarm] += change
        if not self._held_by[slot.swarm]:
            del self._held_by[slot.swarm]

    def release(self, slot: Slot, outcome: CallOutcome, now: float) -> None:
        """Free a slot and learn from the call's outcome. A slot that is still waiting is removed from its queue."""
        if slot not in self.held:
            if slot in (slots := self._waiting.get(slot.queue, deque())):
                slots.remove(slot)
                if not slots:
                    del self._waiting[slot.queue]
            return
        del self.held[slot]
        self._blocks.pop(slot, None)
        self._outdated.pop(slot, None)
        self._count_in_flight(slot, -slot.width)
        limits = self._models[slot.model]
        restrictions = limits.restrictions
        limits.read_headers(outcome.rate, now)
        if outcome.throttled:
            for recent in (self._recent, limits.recent):
                recent.remove(slot)
            limits.refused(slot, outcome, self._accepted(slot.model), limits.held, now)
        elif outcome.usage:
            self._succeeded(slot, outcome.usage, now)
        self._note_outdated_blocks(slot.model, restrictions)

    def _succeeded(self, slot: Slot, usage: Usage, now: float) -> None:
        """Replace the call's estimated tokens with the real count, and note that its prefix is now cached."""
        limits = self._models[slot.model]
        limits.succeeded(slot, usage, now)
        for recent in (self._recent, limits.recent):
            if slot in recent.slots:
                recent.count(slot, usage.tokens - (0 if slot.counts_cached_tokens else usage.cached_tokens))
        if slot.prefix and slot.prefix in self._prefixes:
            self._prefixes[slot.prefix] = _CachedPrefix(now, now)
            self._prefixes.move_to_end(slot.prefix)

    def replace_block(self, old: Slot | None, new: Slot, report: BlockReport, now: float) -> None:
        """Learn from a block's report, and hold `new` for the calls that are still running."""
        limits = self._models[new.model]
        restrictions = limits.restrictions
        refusals = [outcome for outcome in report.failures if outcome.throttled]
        # The calls count from now, which is no earlier than the provider saw them.
        used = Slot(new.swarm, report.tokens, granted=now, calls=max(report.started - len(refusals), 0))
        if old:
            self.release(old, CallOutcome(), now)
        for recent in (self._recent, limits.recent):
            if old:
                recent.remove(old)
            if used.calls or used.tokens:
                recent.count(used, used.tokens)
        earlier = old.last_used if old else None
        new.last_used = used if used.calls else earlier
        if earlier and len(refusals) > report.started:  # an earlier report counted calls that have now been refused
            uncounted = min(len(refusals) - report.started, earlier.calls)
            earlier.calls -= uncounted
            for recent in (self._recent, limits.recent):
                recent.calls -= uncounted if earlier in recent.slots else 0
        for rate in (report.rate, *(outcome.rate for outcome in refusals)):
            limits.read_headers(rate, now)
        if report.usage.calls:
            limits.succeeded(old or new, report.usage, now)
        if refusals:
            longest = max(refusals, key=lambda outcome: outcome.retry_after or 0)
            limits.refused(old or new, longest, self._accepted(new.model), limits.held + report.accepted, now)
        self._note_outdated_blocks(new.model, restrictions)
        new.width, new.calls, new.tokens = report.running, 0, report.running_tokens
        new.opened = old.opened if old else now
        self._hold(new, now)
        self._blocks[new] = False

    def allowance(self, block: Slot, wanted: int, call_tokens: int, now: float) -> Allowance:
        """Return what a block could be given now, if it wants this many calls at once of this many tokens each."""
        limits = self._models[block.model]
        for_model = self._fair_width(block, int(limits.concurrency), limits.held, block.model)
        for_key = self._fair_width(block, self._max_concurrent, self._in_flight, None)
        width = min(wanted, for_model, for_key)
        block.is_too_narrow, self._blocks[block] = for_model < min(wanted, for_key), width < wanted
        # The first answers may state limits, so no more calls start until they have been reported.
        calls: float = MAX_BLOCK_CALLS if limits.has_answered else width
        tokens = math.inf
        for recent, rates, model in (
            (self._recent, self._rates, None),
            (limits.recent, limits.rates(now), block.model),
        ):
            first_in_line = [slots[0] for key, slots in self._waiting.items() if model in (None, key.model)]
            requests_left, tokens_left = recent.room(*rates, now)
            most_requests, most_tokens = (rate * BLOCK_RATE_SHARE / len(self._blocks) for rate in rates)
            calls = min(calls, most_requests, requests_left - len(first_in_line))
            tokens = min(tokens, most_tokens, tokens_left - sum(slot.tokens for slot in first_in_line))
        if limits.is_blocked(now) or width < 1 or calls < 1 or tokens < call_tokens:
            return Allowance()
        return Allowance(width, int(calls), tokens, block.is_too_narrow and not limits.is_cautious(now))

    def _fair_width(self, block: Slot, limit: int, held: int, model: str | None) -> int:
        """Divide a limit on concurrency among the swarms, and then among a swarm's blocks and waiting calls."""
        claims = Counter(slot.swarm for slot in self._blocks if model in (None, slot.model))
        queues = [(key.swarm, len(slots)) for key, slots in self._waiting.items() if model in (None, key.model)]
        for swarm, waiting in queues:
            claims[swarm] += waiting
        share = limit / len(claims) / claims[block.swarm]
        return min(math.floor(share) if queues else math.ceil(share), limit - held + block.width)

    def extend_block(self, block: Slot, allowance: Allowance, now: float) -> None:
        """Hold an allowance for a block."""
        width = max(block.width, allowance.concurrency)
        self._count_in_flight(block, width - block.width)
        windows = (self._recent, self._models[block.model].recent)
        for recent in windows:
            recent.remove(block)
        block.width, block.calls, block.opened = width, allowance.calls, now
        for recent in windows:
            recent.count(block, block.tokens + (0 if allowance.tokens == math.inf else int(allowance.tokens)))

    def take_outdated_blocks(self) -> list[Slot]:
        """Return the blocks whose model has refused a call or stated other limits since the last call of this."""
        outdated, self._outdated = list(self._outdated), {}
        return outdated

    def _note_outdated_blocks(self, model: str, restrictions: tuple[float, ...]) -> None:
        if self._models[model].restrictions != restrictions:
            self._outdated |= {block: None for block in self._blocks if block.model == model and block.calls}

    def _accepted(self, model: str) -> int:
        """Count the model's calls in the last minute, without those that blocks have not reported yet."""
        recent = self._models[model].recent
        return recent.calls - sum(block.calls for block in self._blocks if block in recent.slots)
