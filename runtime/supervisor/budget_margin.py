"""Let model calls begin before their reservations are stored, as long as a stored margin covers them.

A swarm's log holds a margin: an amount that the next supervisor counts as spent if this one crashes. While the calls
that the store does not know about can cost no more than that, their events are deferred, and are stored with the log's
next write. Those calls neither wait for the store nor write to it.

The margin does not count against the budget before a crash, so it never changes whether a call fits.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from shoal.runtime.protocol.permits import Spend
from shoal.runtime.supervisor.loaded_swarm import LoadedSwarm
from shoal.runtime.supervisor.placement import Placement
from shoal.runtime.swarm import budget
from shoal.runtime.swarm.records import NO_SPEND

MAX_UNSTORED_CALLS = 32


@dataclass
class _UnstoredCall:
    position: int
    """The log's length after the call's reservation was appended."""
    spend: Spend
    """The call's reservation or, once it has ended, what it spent."""


class BudgetMargin:
    """Logs the reservations of one swarm's calls, and keeps those that are not stored within the swarm's margin."""

    def __init__(self, largest_cost: Callable[[LoadedSwarm], float]) -> None:
        self._largest_cost = largest_cost
        """Returns the most that the daily limits allow the margin to be."""
        self._unstored: dict[tuple[int, int], _UnstoredCall] = {}
        """The calls that were permitted before their reservations were stored, by epoch and serial number."""
        self._changed_at = 0
        """The log's length after the last change to the margin."""
        self._callers: set[Placement] = set()
        """The loaded agents that have made a call since they were last idle."""

    def reserve(self, placement: Placement, serial: int, spend: Spend, turn: int) -> bool:
        """Log a reservation, and return whether the margin covers it. If not, the log must be flushed first."""
        swarm, member, epoch = placement.swarm, placement.member, placement.agent_epoch.epoch
        may_cover = budget.may_use_margin(swarm.state, member, turn)
        is_covered = may_cover and self._has_room(swarm, spend)
        swarm.decide(lambda rules: rules.reserve(member, epoch, serial, spend, turn), defer=is_covered)
        if is_covered:
            self._unstored[epoch, serial] = _UnstoredCall(swarm.log.length, spend)
        self._callers.add(placement)
        # This comes after the reservation, so that a lower margin is never stored without it.
        self.resize(swarm, spend if may_cover else NO_SPEND)
        return is_covered

    def settle(self, placement: Placement, serial: int, spend: Spend | None) -> None:
        """Replace a reservation with what the call spent.

        This is deferred only if the reservation still is. A stored reservation whose settlement was lost in a crash
        would look like a call that never ends. It is not deferred if the margin is nearly used up either, so that the
        write happens while the agent runs its cell, and not while its next call waits.
        """
        swarm, reserved = placement.swarm, placement.reservations[serial]
        may_defer = False
        if call := self._unstored.get((placement.agent_epoch.epoch, serial)):
            call.spend = spend or reserved
            may_defer = swarm.log.is_unwritten(call.position) and self._has_room(swarm, reserved + reserved)
        swarm.decide(lambda rules: rules.settle(placement.member, serial, spend), defer=may_defer)

    def remove_caller(self, placement: Placement) -> None:
        """Note that an agent is idle or has unloaded. Once that is true of all of them, the margin is cleared."""
        self._callers.discard(placement)
        if not (self._callers or placement.swarm.log.failure):
            with placement.swarm.containing_errors():
                self.clear(placement.swarm)

    def resize(self, swarm: LoadedSwarm, reservation: Spend = NO_SPEND) -> None:
        """Lower the margin if the budget has become too small for it, or raise it for calls with this reservation."""
        self._set(swarm, budget.margin_for(swarm.state, reservation, self._largest_cost(swarm)))

    def clear(self, swarm: LoadedSwarm) -> None:
        """Set the margin to nothing, which also stores every deferred event."""
        self._set(swarm, NO_SPEND)

    def _set(self, swarm: LoadedSwarm, margin: Spend) -> None:
        if margin != swarm.state.margin:
            swarm.decide(lambda rules: rules.set_margin(margin))
            self._changed_at = swarm.log.length

    def _has_room(self, swarm: LoadedSwarm, spend: Spend) -> bool:
        """Return whether the margin is stored, and covers this much beside the calls that are not."""
        durable = swarm.log.durable
        self._unstored = {key: call for key, call in self._unstored.items() if call.position > durable}
        if durable < self._changed_at or len(self._unstored) >= MAX_UNSTORED_CALLS:
            return False
        return swarm.state.margin.covers(sum((call.spend for call in self._unstored.values()), spend))
