"""Decide when an agent may call a model. This is where pauses, rate limits and budgets are enforced.

An agent calls `admit` before a model call and `settle` after it. `admit` works in three steps:

1. It waits while the swarm is paused or the agent is stopped.
2. It waits for a slot from the rate limiter of the provider's key (`rate_limiter.py`).
3. If a budget applies, it reserves the most that the call can cost (`swarm/budget.py`). The reservation, or a
   margin that covers it (`budget_margin.py`), is stored before the agent gets its permit, so a crash cannot lead to
   overspending. `settle` replaces the reservation with the real cost.

Calls that need the same small budget at once each get a share of it, as a lower output cap. If a call does not fit, it
waits for the calls in flight, which may cost less than they reserved. Then it runs with whatever cap is left. If that
is too little, the swarm is paused.

A daily limit is one more budget, which several swarms have in common (`daily_budgets.py`).

With no budget and no shortage of slots, an agent may keep its permit for later calls, which saves a round trip for
each. Raising `Placement.recalls` tells the agent to give such permits back.

An agent that makes many calls uses `renew_block` instead, which does the same for a block of them. It never waits, and
gives no block if a call would have to. The agent then falls back on `admit` (see `agent/block_lease.py`).
"""

from __future__ import annotations

import asyncio
import hashlib
import math
import weakref
from collections import Counter
from dataclasses import dataclass, field, replace

from shoal.runtime.errors import LimitReached, ModelError
from shoal.runtime.models.types import Usage
from shoal.runtime.protocol.causes import Pause
from shoal.runtime.protocol.permits import (
    BlockRequest,
    CallOutcome,
    Permit,
    PermitBlock,
    PermitRequest,
    Spend,
    provider_of,
)
from shoal.runtime.supervisor.budget_margin import BudgetMargin
from shoal.runtime.supervisor.daily_budgets import DailyBudgets
from shoal.runtime.supervisor.loaded_swarm import LoadedSwarm
from shoal.runtime.supervisor.model_limits import Slot
from shoal.runtime.supervisor.placement import Placement
from shoal.runtime.supervisor.rate_limiter import Allowance, RateLimiter
from shoal.runtime.supervisor.scheduler import Scheduler
from shoal.runtime.swarm import budget

WAIT_SECONDS = 10.0
TICK_SECONDS = 0.1
SETTLED_CALLS_KEPT = 10_000


@dataclass(eq=False)
class _Call:
    """A model call or a block of them, from the first request for its permit until it is settled."""

    placement: Placement
    request: PermitRequest
    limiter: RateLimiter
    slot: Slot
    permit: Permit | None = None
    block: PermitBlock | None = None
    is_within_margin: bool = False
    """Whether it may begin before its reservation is stored."""

    def why_waiting(self) -> str:
        if self.slot.granted is None:
            limit = self.limiter.limit_reached(self.slot, asyncio.get_running_loop().time())
            return f"waiting to call {self.slot.model}, under {limit}"
        return "waiting for room in a budget, as the calls in flight have reserved what is left"


@dataclass
class _SwarmIndex:
    """The parts of a swarm that matter when a call is settled, so that settling need not visit every agent."""

    answered: set[str]
    """The providers that have answered any of its agents."""
    margin: BudgetMargin
    reserving: set[Placement] = field(default_factory=set)
    """The loaded agents that have a reservation for a call in flight."""
    awaiting_budget: dict[_Call, None] = field(default_factory=dict)
    """The calls that have a slot but no permit, oldest first."""
    repeats: set[_Call] = field(default_factory=set)
    """Those of them that repeat a reply which a lowered cap cut off. They get the budget first."""
    calls_under: Counter[str] = field(default_factory=Counter)
    """For each agent, the number of unsettled calls that it and its descendants have asked to make."""
    reserving_under: Counter[str] = field(default_factory=Counter)
    """For each agent, how many of itself and its descendants are in `reserving`."""
    longest_reply: int = 0


class Admission:
    """Gives out permits for model calls. An agent numbers its calls with `serial`, so a request is safe to repeat."""

    def __init__(self, scheduler: Scheduler, daily: DailyBudgets) -> None:
        self._scheduler = scheduler
        self._daily = daily
        self._unreserved: set[Placement] = set()
        """The agents that may have made calls with no reservation, which their recorded usage does not include."""
        self._limiters: dict[str, RateLimiter] = {}
        self._calls: dict[Placement, dict[int, _Call]] = {}
        self._by_slot: dict[Slot, _Call] = {}
        self._by_swarm: weakref.WeakKeyDictionary[LoadedSwarm, _SwarmIndex] = weakref.WeakKeyDictionary()
        self._keeping_permits: dict[RateLimiter, set[Placement]] = {}
        """The agents that were allowed to keep a permit, and so may hold a slot that they are not using."""
        self._ticks: dict[RateLimiter, asyncio.TimerHandle] = {}
        self._loop = asyncio.get_running_loop()
        scheduler.on_load = self._index_reservations  # an adopted agent may have calls in flight
        scheduler.on_unload = self._forget
        if scheduler.autoscaling:
            scheduler.autoscaling.is_throttled = self._is_throttled

    def _is_throttled(self, swarm: LoadedSwarm) -> bool:
        return any(limiter.is_delaying(swarm.id) for limiter in self._limiters.values())

    @property
    def waiting_calls(self) -> int:
        """The number of calls that have asked for a permit and have none yet."""
        return sum(not (call.permit or call.block) for call in self._by_slot.values())

    async def admit(self, placement: Placement, serial: int, request: PermitRequest) -> Permit | None:
        """Wait for a permit. None means that the agent should ask again with the same serial number.

        Raises LimitReached at a limit that a parent set for a child. A limit of the whole swarm pauses it instead.
        Raises ModelError if the call has a fallback, and would otherwise wait for a model that accepts nothing.
        """
        swarm, member = placement.swarm, placement.member

        def may_run() -> bool:
            return _may_call(placement)

        if swarm.log.failure:
            raise swarm.log.failure
        if serial in placement.settled_calls:  # this is a delayed duplicate, which nobody would ever settle
            return None
        if reserved := placement.reservations.get(serial):  # the answer to an earlier request was lost
            await swarm.log.flush()
            return self._permit(placement, request, min(reserved.tokens - request.input_tokens, request.max_output))
        if not may_run():
            self._end_call(placement, serial, CallOutcome())
            await self._scheduler.wait_without_running(placement, may_run, WAIT_SECONDS)
            return None
        call = self._calls.get(placement, {}).get(serial) or self._queue_call(placement, serial, request)
        if call.permit is None:
            placement.why_no_permit = call.why_waiting
            try:
                await swarm.until(
                    member.id, lambda: not may_run() or call.permit or self._can_decide(call), WAIT_SECONDS
                )
                is_undecided = call.slot in self._by_slot and call.permit is None
                if may_run() and is_undecided and self._can_decide(call):
                    call.permit = self._decide(call, serial)
                    if call.permit:
                        self._stop_awaiting_budget(call)
            except (LimitReached, ModelError):
                self._end_call(placement, serial, CallOutcome())
                raise
            finally:
                if placement.why_no_permit == call.why_waiting:
                    placement.why_no_permit = None
        permit = call.permit
        if permit and permit.max_output and not call.is_within_margin:
            await swarm.log.flush()  # the reservation must survive a restart
        return permit

    def _queue_call(self, placement: Placement, serial: int, request: PermitRequest) -> _Call:
        """Ask for a slot from the rate limiter of the call's endpoint and key."""
        call = self._add_call(placement, serial, request)
        call.limiter.request(call.slot)
        self._grant_slots(call.limiter)
        return call

    def _add_call(self, placement: Placement, serial: int, request: PermitRequest) -> _Call:
        swarm = placement.swarm
        key = swarm.credentials.keys.get(request.base_url, "") if swarm.credentials else ""
        digest = hashlib.sha256(f"{request.base_url} {key}".encode()).hexdigest()
        limiter = self._limiters.setdefault(digest, RateLimiter())
        limiter.settings = swarm.state.settings.rates
        slot = Slot(
            swarm.id,
            request.likely_tokens,
            request.interactive,
            request.prefix,
            request.model,
            request.counts_cached_tokens,
        )
        call = _Call(placement, request, limiter, slot)
        _count_in_lineage(self._index(swarm).calls_under, placement, 1)
        self._calls.setdefault(placement, {})[serial] = self._by_slot[call.slot] = call
        return call

    def _can_decide(self, call: _Call) -> bool:
        """Return whether the call has nothing more to wait for, from the rate limiter or from a budget."""
        if call.slot.granted is None:
            return call.request.has_fallback and call.limiter.limits_of(call.slot.model).is_failing
        swarm = call.placement.swarm
        if self._daily.awaits_reports(swarm):
            return False
        daily = self._daily.budget_of(swarm)
        index, fit = self._index(swarm), self._fit(call, daily)
        if index.repeats and call not in index.repeats and (fit.shortage or fit.is_share):
            return False
        if daily and fit.shortage and fit.shortage.limit is None:
            return call.request.price is None or not self._has_cost_in_flight(daily)
        return not (fit.shortage and index.reserving_under[fit.shortage.owner.id])

    def _has_cost_in_flight(self, daily: budget.DailyBudget) -> bool:
        callers = (one for swarm in self._daily.swarms_under(daily) for one in self._index(swarm).reserving)
        return any(spend.cost for caller in callers for spend in caller.reservations.values())

    def _calls_under(self, swarm: LoadedSwarm, limit: budget.Budget) -> int:
        """Count the unsettled calls that need a budget of this swarm."""
        if isinstance(limit, budget.DailyBudget):
            return sum(self._index(other).calls_under[other.id] for other in self._daily.swarms_under(limit))
        return self._index(swarm).calls_under[limit.member.id]

    def _is_metered(self, placement: Placement) -> bool:
        state = placement.swarm.state
        return self._daily.is_limited(state.person) or budget.is_metered(state, placement.member)

    def _fit(self, call: _Call, daily: budget.DailyBudget | None) -> budget.Fit:
        swarm = call.placement.swarm
        longest_reply = self._index(swarm).longest_reply

        def has_other_calls(limit: budget.Budget) -> bool:
            return self._calls_under(swarm, limit) > 1

        return budget.fit(swarm.state, call.placement.member, call.request, has_other_calls, longest_reply, daily)

    def _decide(self, call: _Call, serial: int) -> Permit | None:
        """Issue a permit, with a reservation if a budget applies. Returns None after pausing the swarm at a limit."""
        placement, request = call.placement, call.request
        swarm = placement.swarm
        if call.slot.granted is None:
            raise ModelError(f"{request.model} is refusing every call")
        if not self._is_metered(placement):
            self._unreserved.add(placement)
            # A call on a kept permit is not reported, and the provider's first answer must be.
            has_answered = request.provider in self._index(swarm).answered
            if may_keep := has_answered and call.limiter.is_unconstrained(self._loop.time()):
                self._keeping_permits.setdefault(call.limiter, set()).add(placement)
            return self._permit(placement, request, None, may_keep=may_keep)
        fit = self._fit(call, self._daily.budget_of(swarm))
        if fit.shortage is None or fit.max_output >= request.min_output:
            call.is_within_margin = self._index(swarm).margin.reserve(placement, serial, fit.reservation, request.turn)
            self._index_reservations(placement)
            return self._permit(placement, request, fit.max_output)
        if fit.shortage.owner.parent:
            raise LimitReached(fit.shortage.reason)
        self.pause(swarm, fit.shortage.pause)
        return None

    def _permit(
        self, placement: Placement, request: PermitRequest, max_output: int | None, may_keep: bool = False
    ) -> Permit:
        has_answered = request.provider in self._index(placement.swarm).answered
        return Permit(max_output, may_keep, placement.recalls, has_answered)

    def settle(self, placement: Placement, serial: int, outcome: CallOutcome) -> None:
        """Record what a call cost and free its slot. If its failure needs the user's attention, pause the swarm."""
        if serial in placement.settled_calls:
            return
        self._settle_reservation(placement, serial, outcome.spend)
        call = self._calls.get(placement, {}).get(serial)
        self._end_call(placement, serial, outcome)
        if call and outcome.usage:
            self._note_reply(call, outcome.usage.output_tokens)
        self._act_on_failure(placement, call, outcome)

    def _settle_reservation(self, placement: Placement, serial: int, spend: Spend | None) -> None:
        swarm = placement.swarm
        placement.settled_calls[serial] = None
        if len(placement.settled_calls) > SETTLED_CALLS_KEPT:
            del placement.settled_calls[next(iter(placement.settled_calls))]
        if serial in placement.reservations:
            self._index(swarm).margin.settle(placement, serial, spend)
            self._index_reservations(placement)
            self._wake_budget_waiters(swarm)
            swarm.notify(swarm.id)  # a user may be watching the root's usage

    def _note_reply(self, call: _Call, output_tokens: int) -> None:
        index = self._index(call.placement.swarm)
        index.answered.add(call.request.provider)
        index.longest_reply = max(index.longest_reply, output_tokens)

    def _act_on_failure(self, placement: Placement, call: _Call | None, outcome: CallOutcome) -> None:
        needs_user = not outcome.throttled
        if call and outcome.throttled:
            limits = call.limiter.limits_of(call.slot.model)
            needs_user = limits.is_exhausted
            if limits.is_failing:  # the waiting calls that have a fallback can now use it
                for waiter in map(self._by_slot.__getitem__, call.limiter.waiting()):
                    waiter.placement.swarm.notify(waiter.placement.member.id)
        if outcome.pause and needs_user and not placement.leaving:  # one that is leaving may have had an old key
            self.pause(placement.swarm, outcome.pause)

    def renew_block(self, placement: Placement, serial: int, request: BlockRequest) -> PermitBlock | None:
        """Settle an agent's block and give it the next. The log must be flushed before the agent gets the answer."""
        if placement.swarm.log.failure:
            raise placement.swarm.log.failure
        calls, report = self._calls.get(placement, {}), request.report
        if serial in placement.settled_calls:
            return None
        if serial in calls:  # the answer to an earlier request was lost
            return calls[serial].block
        if serial in placement.reservations:  # the same, and the supervisor has restarted since
            return PermitBlock(serial, self._permit(placement, request.call, request.call.max_output))
        old = None if request.replaces is None else calls.get(request.replaces)
        call = self._add_call(placement, serial, request.call)
        call.limiter.replace_block(old.slot if old else None, call.slot, report, self._loop.time())
        if report.usage.calls:
            self._note_reply(call, report.longest_reply)
        for outcome in report.failures:
            self._act_on_failure(placement, call, outcome)
        self._grant_slots(call.limiter)  # the calls that are waiting go first
        call.block = self._issue_block(call, serial, request)
        if request.replaces is not None:  # only now, so that no prefix of the log leaves running calls unreserved
            self._settle_reservation(placement, request.replaces, report.spend)
            self._end_call(placement, request.replaces, CallOutcome())
        if call.block is None:
            self.settle(placement, serial, CallOutcome())
        return call.block

    def _issue_block(self, call: _Call, serial: int, request: BlockRequest) -> PermitBlock | None:
        """Allow what the limits have room for. With no room, the block only holds the calls that are running."""
        placement, report, now = call.placement, request.report, self._loop.time()
        swarm, member = placement.swarm, placement.member
        wanted = request.concurrency if _may_call(placement) and not self._daily.awaits_reports(swarm) else 0
        allowance = call.limiter.allowance(call.slot, wanted, request.call.likely_tokens, now)
        # Calls that began with no reservation are counted by the usage report, and must not be counted twice.
        will_report = placement in self._daily.awaited_reports and request.replaces not in placement.reservations
        is_metered, fit = self._is_metered(placement) and not will_report, None
        if is_metered and allowance.calls:
            fit = self._fit_block(placement, replace(request, concurrency=allowance.concurrency))
            may_grow = allowance.may_grow and fit is not None and fit.concurrency == allowance.concurrency
            allowance = allowance._replace(concurrency=fit.concurrency, may_grow=may_grow) if fit else Allowance()
        if not (allowance.calls or report.running):
            return None
        if allowance.calls:
            call.limiter.extend_block(call.slot, allowance, now)
        cap = spend = None
        if is_metered:
            cap, spend = (fit.max_output, fit.reservation) if fit else (request.call.max_output, Spend())
            running, epoch = report.running_spend, placement.agent_epoch.epoch
            reserved = Spend(tokens=max(spend.tokens, running.tokens), cost=max(spend.cost, running.cost))
            turn = request.call.turn if fit else member.turns
            swarm.decide(lambda rules: rules.reserve(member, epoch, serial, reserved, turn))
            self._index_reservations(placement)
            self._index(swarm).margin.resize(swarm)
        else:
            self._unreserved.add(placement)
        permit, tokens = self._permit(placement, request.call, cap), allowance.tokens + report.running_tokens
        return PermitBlock(serial, permit, allowance.concurrency, allowance.calls, tokens, spend, allowance.may_grow)

    def _fit_block(self, placement: Placement, request: BlockRequest) -> budget.BlockFit | None:
        swarm = placement.swarm
        index, daily = self._index(swarm), self._daily.budget_of(swarm)
        if index.repeats or any(self._fit(call, daily).shortage for call in index.awaiting_budget):
            return None  # those calls wait until nothing is reserved, so a block must not keep them waiting
        reserved = None if request.replaces is None else placement.reservations.get(request.replaces)
        refund = reserved - request.report.spend if reserved else Spend()
        calls = self._calls_under(swarm, daily) if daily else index.calls_under[swarm.state.root.id]
        is_alone = calls == len(self._calls[placement])
        return budget.fit_block(swarm.state, placement.member, request, refund, is_alone, index.longest_reply, daily)

    def pause(self, swarm: LoadedSwarm, pause: Pause) -> None:
        """Pause a swarm. Calls in flight and running cells finish, but no others begin."""
        swarm.decide(lambda rules: rules.pause(pause))
        self.recall(swarm)

    def recall(self, swarm: LoadedSwarm) -> None:
        """Make a swarm's agents give back the permits that they kept, and wake those that wait for one.

        The swarm's margin is cleared too, because it was sized for the limits and the work that there were before.
        """
        self._index(swarm).margin.clear(swarm)
        swarm.notify(swarm.id)
        for placement in self._scheduler.placements_in(swarm):
            placement.recalls += 1
            swarm.notify(placement.member.id)

    def apply_limits(self, swarm: LoadedSwarm) -> None:
        """Recall the permits that were granted under earlier limits, and ask for the usage that a daily limit needs."""
        for placement in self._scheduler.placements_in(swarm):
            if placement.just_adopted:
                self._unreserved.add(placement)
            if placement in self._unreserved and self._daily.is_limited(swarm.state.person):
                self._daily.awaited_reports[placement] = placement.recalls + 1
            else:
                self._stop_awaiting_report(placement)
        self.recall(swarm)

    async def report_usage(self, placement: Placement, recalls: int, usage: dict[str, Usage]) -> None:
        """Store an agent's usage, and then let the calls go on that were waiting for it."""
        await placement.swarm.commit(lambda rules: rules.record_usage(placement.member, usage))
        if recalls >= self._daily.awaited_reports.get(placement, math.inf):
            self._unreserved.discard(placement)
            self._stop_awaiting_report(placement)

    def _stop_awaiting_report(self, placement: Placement) -> None:
        if self._daily.awaited_reports.pop(placement, None) is not None:
            self._daily.reports_changed.notify()
            self._wake_budget_waiters(placement.swarm)

    def note_idle(self, placement: Placement) -> None:
        """Note that an agent has ended its turn or has unloaded, and so needs no margin."""
        self._index(placement.swarm).margin.remove_caller(placement)

    def _index(self, swarm: LoadedSwarm) -> _SwarmIndex:
        if swarm not in self._by_swarm:
            models = {model for member in swarm.state.members.values() for model in member.usage}
            self._by_swarm[swarm] = _SwarmIndex(set(map(provider_of, models)), BudgetMargin(self._daily.largest_margin))
        return self._by_swarm[swarm]

    def _index_reservations(self, placement: Placement, is_loaded: bool = True) -> None:
        index, is_reserving = self._index(placement.swarm), is_loaded and bool(placement.reservations)
        if is_reserving != (placement in index.reserving):
            index.reserving ^= {placement}
            _count_in_lineage(index.reserving_under, placement, 1 if is_reserving else -1)

    def _stop_awaiting_budget(self, call: _Call) -> None:
        index = self._index(call.placement.swarm)
        index.awaiting_budget.pop(call, None)
        if call in index.repeats:
            index.repeats.remove(call)
            self._wake_budget_waiters(call.placement.swarm)

    def _wake_budget_waiters(self, swarm: LoadedSwarm) -> None:
        for other in self._daily.swarms_sharing_with(swarm):
            for call in self._index(other).awaiting_budget:
                other.notify(call.placement.member.id)

    def _end_call(self, placement: Placement, serial: int, outcome: CallOutcome) -> None:
        if call := self._calls.get(placement, {}).pop(serial, None):
            del self._by_slot[call.slot]
            self._stop_awaiting_budget(call)
            _count_in_lineage(self._index(placement.swarm).calls_under, placement, -1)
            call.limiter.release(call.slot, outcome, self._loop.time())
            self._grant_slots(call.limiter)

    def _forget(self, placement: Placement) -> None:
        """Free the slots of an unloaded agent. Its reservations stay spent, so nobody should wait for them."""
        for serial in list(self._calls.get(placement, ())):
            self._end_call(placement, serial, CallOutcome())
        self._calls.pop(placement, None)
        for placements in self._keeping_permits.values():
            placements.discard(placement)
        self._index_reservations(placement, is_loaded=False)
        self._unreserved.discard(placement)
        self._stop_awaiting_report(placement)
        self._loop.call_soon(self.note_idle, placement)  # it may write, and the caller may be a cancelled task
        if placement.reservations:
            self._wake_budget_waiters(placement.swarm)

    def _grant_slots(self, limiter: RateLimiter) -> None:
        """Wake the calls that can have a slot now. If slots have become scarce, recall the permits that agents kept."""
        now = self._loop.time()
        for slot in limiter.grant(now):
            call = self._by_slot[slot]
            index = self._index(call.placement.swarm)
            index.awaiting_budget[call] = None
            if call.request.cut_at:
                index.repeats.add(call)
            call.placement.swarm.notify(call.placement.member.id)
        recalled = [self._by_slot[block].placement for block in limiter.take_outdated_blocks()]
        if not limiter.is_unconstrained(now):
            recalled += self._keeping_permits.pop(limiter, ())
        for placement in recalled:
            placement.recalls += 1
            placement.swarm.notify(placement.member.id)
        if limiter.has_waiters and limiter not in self._ticks:
            self._ticks[limiter] = self._loop.call_later(TICK_SECONDS, self._tick, limiter)

    def _tick(self, limiter: RateLimiter) -> None:
        del self._ticks[limiter]
        self._grant_slots(limiter)


def _may_call(placement: Placement) -> bool:
    return not (placement.swarm.state.pause or placement.member.held or placement.leaving)


def _count_in_lineage(counts: Counter[str], placement: Placement, change: int) -> None:
    for agent in placement.swarm.state.lineage(placement.member):
        counts[agent.id] += change
