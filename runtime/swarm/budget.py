"""Work out whether a model call fits the limits of its swarm, of its agent and that agent's ancestors, and of the day.

This module only calculates. `supervisor/admission.py` enforces the answer and stores the reservation.
"""

from __future__ import annotations

import math
import shlex
from collections.abc import Callable
from dataclasses import dataclass

from shoal.runtime.errors import LimitReached, UsageError
from shoal.runtime.models.prices import output_tokens_for, worst_cost
from shoal.runtime.protocol.causes import Pause, StopCause
from shoal.runtime.protocol.constants import LimitName
from shoal.runtime.protocol.permits import BlockRequest, PermitRequest, Spend
from shoal.runtime.protocol.swarm_config import SwarmConfig
from shoal.runtime.swarm.records import AgentRecord
from shoal.runtime.swarm.state import SwarmState

SHARES = 8
"""A call's output may take one part in this many of what is left of a budget that other calls need too."""
MIN_SHARE_TOKENS = 4096
BLOCK_SHARE = 0.5
"""A block of calls may reserve this part of what is left of a budget, while other agents have calls too."""
LONE_BLOCK_SHARE = 0.9
MARGIN_CALLS = 8
"""A swarm's margin is at most the worst case of this many calls (see `supervisor/budget_margin.py`)."""
MARGIN_SHARE = 0.05
"""It is also at most this part of what is left of the swarm's budget."""
DAILY_MARGIN_SHARE = 0.25
"""The margins of all swarms under a daily limit are at most this part of what is left of it."""


@dataclass(frozen=True)
class Budget:
    """A limit on what an agent and its descendants spend together. The root's budget is the swarm's."""

    member: AgentRecord
    tokens: int | None
    cost: float | None

    @property
    def tokens_left(self) -> float:
        return math.inf if self.tokens is None else self.tokens - self.member.subtree_spent.tokens

    @property
    def cost_left(self) -> float:
        return math.inf if self.cost is None else self.cost - self.member.subtree_spent.cost


@dataclass(frozen=True)
class DailyBudget(Budget):
    """A limit on the cost of several swarms in one day. `member` is the root of the swarm that it was computed for."""

    cost: float
    counted: float
    person: str | None
    """The owner of those swarms, or None if they are all of the daemon's."""

    @property
    def cost_left(self) -> float:
        return self.cost - self.counted


@dataclass(frozen=True)
class Shortage:
    """A limit that has too little left for a call's worst case."""

    owner: AgentRecord
    """The agent whose budget it is. It is the root for a limit of the whole swarm."""
    limit: LimitName | None
    """It is None for a daily limit."""
    reason: str
    needed_cost: float | None = None

    @property
    def pause(self) -> Pause:
        cause = StopCause(code="limit" if self.limit else "daily_limit", limit=self.limit)
        return Pause(reason=self.reason, cause=cause, needed_cost=self.needed_cost)


@dataclass(frozen=True)
class Fit:
    """How much output a call can be allowed, and what must be reserved for it."""

    max_output: int
    reservation: Spend
    shortage: Shortage | None = None
    """The limit that set `max_output`, if one did."""
    is_share: bool = False
    """Whether the cap was lowered to leave room for other calls."""


@dataclass(frozen=True)
class BlockFit:
    """How many calls of a block can run at once, each call's output cap, and what must be reserved for them all."""

    concurrency: int
    max_output: int
    reservation: Spend


def budgets_for(state: SwarmState, member: AgentRecord, daily: DailyBudget | None = None) -> list[Budget]:
    """Return every budget that an agent's calls count against, the nearest first."""
    limits = state.settings.limits
    found = [Budget(agent, agent.profile.max_tokens, agent.profile.max_cost) for agent in state.lineage(member)]
    found[-1] = Budget(state.root, limits.max_tokens, limits.max_cost)
    if daily:
        found.append(daily)
    return [budget for budget in found if budget.tokens is not None or budget.cost is not None]


def is_metered(state: SwarmState, member: AgentRecord) -> bool:
    """Return whether each of the agent's calls needs a reservation, even under no daily limit."""
    return state.settings.limits.max_turns is not None or bool(budgets_for(state, member))


def fit(
    state: SwarmState,
    member: AgentRecord,
    request: PermitRequest,
    has_other_calls: Callable[[Budget], bool],
    longest_reply: int,
    daily: DailyBudget | None,
) -> Fit:
    """Lower a call's output cap until its worst case fits every budget.

    The call gets only a share of a budget that other calls need too. `has_other_calls` says whether that is so.
    Raises LimitReached if the swarm or an agent has a limit on cost and the model has no known price.
    """
    if shortage := _shortage_of_turns(state, member, request) or _shortage_of_price(daily, request):
        return Fit(0, Spend(), shortage)
    output = share = request.uncapped_output or request.max_output
    for budget in budgets_for(state, member, daily):
        for limit, room in _output_room(budget, request).items():
            if room < output:
                output, shortage = room, _shortage(budget, limit, request)
            if request.may_share and (request.one_of_many or has_other_calls(budget)):
                share = min(share, max(room // SHARES, _least_share(longest_reply)))
    if is_share := share < output:
        output, shortage = share, None
    cost = worst_cost(request.price, request.input_tokens, output) if request.price else 0.0
    reservation = Spend(tokens=request.input_tokens + output, cost=cost)
    return Fit(min(output, request.max_output), reservation, shortage, is_share)


def fit_block(
    state: SwarmState,
    member: AgentRecord,
    request: BlockRequest,
    refund: Spend,
    is_alone: bool,
    longest_reply: int,
    daily: DailyBudget | None,
) -> BlockFit | None:
    """Size a block, or return None if the budget is so small that each call must be fitted by itself.

    A block reserves the worst case of its calls at once and of one more. It adds twice what the last block spent, so
    that blocks grow until one lasts its whole time. If that is too much, the output cap is lowered and then the
    concurrency. `refund` is what settling the last block will give back to the budgets.
    """
    call, budgets = request.call, budgets_for(state, member, daily)
    if _shortage_of_turns(state, member, call) or (not call.price and any(one.cost is not None for one in budgets)):
        return None
    share = LONE_BLOCK_SHARE if is_alone else BLOCK_SHARE
    tokens = share * (min((one.tokens_left for one in budgets), default=math.inf) + refund.tokens)
    cost = share * (min((one.cost_left for one in budgets), default=math.inf) + refund.cost)
    if cost < 0:
        return None

    def calls_that_fit(cap: int) -> int:
        worst = call.worst_case(cap)
        return int(min(request.concurrency + 1, tokens / worst.tokens, cost / worst.cost if worst.cost else math.inf))

    cap = call.max_output
    if call.may_share and calls_that_fit(cap) <= request.concurrency:
        cap = min(cap, _least_share(longest_reply))
    if (calls := calls_that_fit(cap)) < 2:
        return None
    worst, spent = call.worst_case(cap), request.report.spend
    reservation = Spend(
        tokens=int(min(calls * worst.tokens + 2 * spent.tokens, tokens)),
        cost=min(calls * worst.cost + 2 * spent.cost, cost),
    )
    return BlockFit(calls - 1, cap, reservation)


def may_use_margin(state: SwarmState, member: AgentRecord, turn: int) -> bool:
    """Return whether a margin can cover a call. It does not count against a child's limits or the limit on turns."""
    is_limited_turn = state.settings.limits.max_turns is not None and turn > member.turns
    return not is_limited_turn and all(budget.member is state.root for budget in budgets_for(state, member))


def margin_for(state: SwarmState, reservation: Spend, largest_cost: float) -> Spend:
    """Return the margin that a swarm should have for calls with this reservation.

    Each change costs a write. So a new margin takes only half of the share that it may, and a margin is kept until it
    is over that share or under half of what is wanted. `largest_cost` is the swarm's share under a daily limit.
    """
    limits, current = state.settings.limits, state.margin
    whole = Budget(state.root, limits.max_tokens, limits.max_cost)
    most_tokens, most_cost = MARGIN_SHARE * whole.tokens_left, min(MARGIN_SHARE * whole.cost_left, largest_cost)
    wanted = Spend(
        tokens=int(min(MARGIN_CALLS * reservation.tokens, most_tokens / 2)),
        cost=min(MARGIN_CALLS * reservation.cost, most_cost / 2),
    )
    if not wanted.covers(reservation):
        wanted = Spend()
    is_within_share = current.tokens <= most_tokens and current.cost <= most_cost
    return current if is_within_share and (current + current).covers(wanted) else wanted


def _least_share(longest_reply: int) -> int:
    return max(MIN_SHARE_TOKENS, 2 * longest_reply)


def _shortage_of_turns(state: SwarmState, member: AgentRecord, request: PermitRequest) -> Shortage | None:
    max_turns = state.settings.limits.max_turns
    if max_turns is not None and request.turn > member.turns and state.turns >= max_turns:
        return Shortage(state.root, "max_turns", f"it reached its limit of {max_turns:,} turns (--max-turns)")
    return None


def _shortage_of_price(daily: DailyBudget | None, request: PermitRequest) -> Shortage | None:
    if daily and request.price is None:
        advice = "`shoal stop` the agents that use it and `shoal resume` the rest, or have the limit removed"
        return Shortage(daily.member, None, f"{_unknown_price(request.model)}; {advice}")
    return None


def check_priced_for_daily_limit(config: SwarmConfig) -> None:
    """Raise UsageError if any of a new swarm's models has no known price."""
    for spec in (config.model, config.child_model, config.ask_model, config.fallback_model):
        if spec and spec.price is None:
            raise UsageError(
                f"{_unknown_price(spec.name)}; give its dollars per million input and output tokens as price = [3, 15] "
                f'under [models."{spec.name}"] in your settings, or in SHOAL_PRICE for the main model'
            )


def _unknown_price(model: str) -> str:
    return f"{model} has no known price, so it cannot be used under a daily limit on cost"


def _output_room(budget: Budget, request: PermitRequest) -> dict[LimitName, int]:
    """Return the output tokens that each of a budget's limits can pay for, after the call's input."""
    room: dict[LimitName, int] = {}
    if budget.tokens is not None:
        room["max_tokens"] = int(budget.tokens_left) - request.input_tokens
    if budget.cost is not None:
        if request.price is None:
            raise LimitReached(f"{request.model} has no known price, so it cannot be used under a limit on cost")
        room["max_cost"] = output_tokens_for(request.price, request.input_tokens, max(0, budget.cost_left))
    return room


def _shortage(budget: Budget, limit: LimitName, request: PermitRequest) -> Shortage:
    if isinstance(budget, DailyBudget):
        needed = _least_cost(request)
        return Shortage(budget.member, None, _daily_reason(budget, needed), needed)
    return Shortage(budget.member, limit, f"it reached {_describe(budget, limit, request)}")


def _least_cost(request: PermitRequest) -> float:
    assert request.price is not None
    return worst_cost(request.price, request.input_tokens, request.min_output)


def _daily_reason(daily: DailyBudget, needed: float) -> str:
    if daily.person is None:
        whose, option = "the daemon's", ""
    elif daily.person:
        whose, option = f"{daily.person}'s", f" --person {shlex.quote(daily.person)}"
    else:
        whose, option = "the default", " --default"
    midnight = "at midnight UTC, or " if needed <= daily.cost else ""
    return (
        f"it reached {whose} daily limit of ${daily.cost:g}: ${daily.counted:.4f} is counted today, and the next call "
        f"must reserve ${needed:.4f}; it continues by itself {midnight}when an administrator raises the limit with "
        f"`shoal daily-limit USD{option}`"
    )


def _describe(budget: Budget, limit: LimitName, request: PermitRequest) -> str:
    owner, spent = budget.member, budget.member.subtree_spent
    whose, flag = (f"{owner.path}'s", limit) if owner.parent else ("its", f"--{limit.replace('_', '-')}")
    why = f", because the replies of {request.model} cannot be capped" if request.uncapped_output else ""
    if limit == "max_cost":
        return (
            f"{whose} limit of ${budget.cost:g} ({flag}): "
            f"${spent.cost:.4f} is counted, and the next call must reserve ${_least_cost(request):.4f}{why}"
        )
    return (
        f"{whose} limit of {budget.tokens:,} tokens ({flag}): {spent.tokens:,} are counted, "
        f"and the next call must reserve {request.input_tokens + request.min_output:,}{why}"
    )


def left(state: SwarmState, member: AgentRecord, now: float, daily: DailyBudget | None) -> dict[str, float | None]:
    """Return what an agent may still use of each limit, with None where there is no limit."""
    found, limits = budgets_for(state, member, daily), state.settings.limits
    amounts = {
        "tokens_left": min((budget.tokens_left for budget in found), default=math.inf),
        "cost_left": min((budget.cost_left for budget in found), default=math.inf),
        "turns_left": math.inf if limits.max_turns is None else limits.max_turns - state.turns,
        "seconds_left": math.inf if limits.max_time is None else limits.max_time - state.seconds_worked(now),
        "agents_left": limits.max_agents - state.agent_count,
        "depth_left": limits.max_depth - member.depth,
    }
    return {name: None if amount == math.inf else max(0, amount) for name, amount in amounts.items()}
