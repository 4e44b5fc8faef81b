"""Make one model call: get a permit, send the request and retry. Steps, `rlm.ask` and summaries all use this."""

from __future__ import annotations

import asyncio
import itertools
import random
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace

from shoal.runtime.agent.block_lease import BlockLease, BlockPermit
from shoal.runtime.agent.charging import billed_usage, charge
from shoal.runtime.agent.genai_spans import Prompt
from shoal.runtime.agent.recorder import Recorder
from shoal.runtime.base.tasks import Signal, Tasks
from shoal.runtime.base.waits import Wait, Waits
from shoal.runtime.errors import ModelError
from shoal.runtime.models.failures import (
    CallFailed,
    KeyRefused,
    NoConnection,
    Overloaded,
    QuotaSpent,
    Refused,
    Throttled,
    TransientFailure,
)
from shoal.runtime.models.types import Model, ModelRequest, PartialReplyGetter, RateHints, Reply, Usage
from shoal.runtime.protocol.causes import Pause, StopCause
from shoal.runtime.protocol.permits import BlockRequest, CallOutcome, Permit, PermitBlock, PermitRequest
from shoal.runtime.protocol.supervisor_api import SupervisorApi
from shoal.runtime.protocol.supervisor_types import AgentEpoch

FIRST_PAUSE_SECONDS = 0.5
LONGEST_PAUSE_SECONDS = 30.0
ATTEMPTS_AT_FIRST_CONTACT = 3
SLOW_CONNECTION_SECONDS = 2.0
"""At first contact, a connection that took this long to fail is not tried again."""
ATTEMPTS: dict[type[TransientFailure], int] = {TransientFailure: 6, NoConnection: 25, Throttled: 200, Overloaded: 200}


class Unavailable(ModelError):
    """The provider is failing, is out of quota, or refused the key or the task, so a fallback model may help."""


@dataclass
class _HeldPermit:
    serial: int
    permit: Permit


@dataclass
class ModelCall:
    """One model call, across all of its attempts."""

    permit_request: PermitRequest
    request_with_cap: Callable[[int | None], ModelRequest]
    """Builds the request, given the limit on output tokens that the permit allows."""
    on_waste: Callable[[str, Usage], None]
    """Called for each failed attempt that may have been billed."""
    has_answered_before: bool
    """Whether the caller knows that this server has answered before. The permit may also say so.

    If it has not, connection errors are retried only a few times, and a refused key is a failure and not a pause.
    """
    has_fallback: bool = False
    on_chunk: Callable[[PartialReplyGetter], None] | None = None
    one_of_many: bool = False
    """Whether the caller makes many calls like this one, so that their permits should be leased in blocks."""
    prompt: Prompt = ""
    """What the request says, for a trace that is asked to hold it."""


class ModelCaller:
    """Makes an agent's model calls. It reuses a permit for later calls if the supervisor allows that.

    Calls that are `one_of_many` share blocks of permits.
    """

    def __init__(
        self,
        agent_epoch: AgentEpoch,
        model: Model,
        supervisor: SupervisorApi,
        tasks: Tasks,
        waits: Waits,
        recorder: Recorder,
    ) -> None:
        self.recalls = 0
        self.usage: dict[str, Usage] = {}
        """The agent's usage by model. Unlike that in its log, it includes a call from the moment when that ends."""
        self._unreserved_calls = 0
        self._call_ended = Signal()
        self._agent_epoch = agent_epoch
        self._model = model
        self._supervisor = supervisor
        self._tasks = tasks
        self._waits = waits
        self._recorder = recorder
        self._serials = itertools.count(1)
        self._spare_permits: dict[str, list[_HeldPermit]] = {}
        self._leases: dict[tuple[str, str, int, bool], BlockLease] = {}
        self._settling: set[asyncio.Task[None]] = set()

    async def call(self, call: ModelCall) -> Reply:
        """Make the call, retrying transient failures. Raises ModelError or LimitReached."""
        request = replace(call.permit_request, has_fallback=call.has_fallback, one_of_many=call.one_of_many)
        call = replace(call, permit_request=request)
        failures: Counter[type[TransientFailure]] = Counter()
        clock = asyncio.get_running_loop().time
        with self._waits.on(
            f"waiting for its turn to call {call.permit_request.model}, under a rate limit or a budget"
        ) as wait:
            while True:
                held, began = await self._acquire(call.permit_request), clock()
                if held.permit.max_output is None and held.permit.recalls < self.recalls:
                    self._give_back(held)  # a limit may have been set since it was issued
                    continue
                call.has_answered_before |= held.permit.has_answered_before
                try:
                    reply = await self._attempt(call, held, wait)
                except TransientFailure as failure:
                    failures[type(failure)] += 1
                    await _before_retry(call, failure, failures[type(failure)], clock() - began, wait)
                except CallFailed as failure:
                    pause = _pause_for(failure, call)
                    if call.has_fallback and (pause or isinstance(failure, Refused)):
                        raise Unavailable(str(failure)) from None
                    if not pause:  # otherwise the swarm is now paused, and the next attempt waits
                        raise
                else:
                    cap = held.permit.max_output
                    if not (reply.truncated and cap and cap < call.permit_request.max_output):
                        return reply
                    call.on_waste(
                        "a budget's lower output cap cut the reply off, so it is asked for again", reply.usage
                    )
                    call.permit_request = replace(call.permit_request, may_share=False, cut_at=cap)

    async def _attempt(self, call: ModelCall, held: _HeldPermit | BlockPermit, wait: Wait) -> Reply:
        def on_chunk(peek: PartialReplyGetter) -> None:
            wait.progressed()
            if call.on_chunk:
                call.on_chunk(peek)

        wait.text = f"waiting for {call.permit_request.model} to answer"
        outcome = CallOutcome(spend=None)  # this is reported if the call is cancelled
        usage, is_unreserved = None, held.permit.max_output is None
        self._unreserved_calls += is_unreserved
        try:
            request = call.request_with_cap(held.permit.max_output)
            reply = await self._recorder.attempt(self._model, request, on_chunk, call.prompt)
            usage = reply.usage
            outcome = CallOutcome(usage, charge(call.permit_request, usage, reply.unreported), rate=reply.rate)
            return reply
        except CallFailed as failure:
            outcome = _outcome_of(failure, call)
            if usage := billed_usage(failure):
                call.on_waste(str(failure), usage)
            raise
        finally:
            self._count(call.permit_request.model, usage, is_unreserved)
            if isinstance(held, BlockPermit):
                held.lease.release(held, outcome)
            elif outcome.usage and outcome.rate == RateHints() and self._may_keep(held):
                self._spare_permits.setdefault(call.permit_request.model, []).append(held)
            else:
                self._release(held.serial, outcome)
                if outcome.throttled or outcome.pause:  # the supervisor must know before the next permit request
                    self.recall(self.recalls)
                    await self.settled()

    def _count(self, model: str, usage: Usage | None, was_unreserved: bool) -> None:
        if usage:
            self.usage[model] = self.usage[model] + usage if model in self.usage else usage
        self._unreserved_calls -= was_unreserved
        self._call_ended.notify()

    async def report_usage(self) -> None:
        """Wait until the calls that have no reservation have ended, and tell the supervisor what was used."""
        await self._call_ended.until(lambda: not self._unreserved_calls)
        await self._supervisor.report_usage(self._agent_epoch, self.recalls, dict(self.usage))

    def _give_back(self, held: _HeldPermit | BlockPermit) -> None:
        if isinstance(held, BlockPermit):
            held.lease.release(held, CallOutcome())
        else:
            self._release(held.serial, CallOutcome())

    def _may_keep(self, held: _HeldPermit) -> bool:
        return held.permit.may_keep and held.permit.recalls >= self.recalls

    async def _acquire(self, request: PermitRequest) -> _HeldPermit | BlockPermit:
        if not request.one_of_many or request.cut_at:
            return await self._single_permit(request)
        kind = (request.model, request.base_url, request.max_output, request.may_share)
        if kind not in self._leases:
            self._leases[kind] = BlockLease(self._renew_block, self._tasks)
            self._leases[kind].recall(self.recalls)
        return await self._leases[kind].acquire(request, lambda: self._single_permit(request))

    async def _renew_block(self, request: BlockRequest) -> PermitBlock | None:
        return await self._supervisor.renew_block(self._agent_epoch, next(self._serials), request)

    async def _single_permit(self, permit_request: PermitRequest) -> _HeldPermit:
        if spare := self._spare_permits.get(permit_request.model):
            return spare.pop()
        await self.settled()  # otherwise a call that has ended could seem to need a share of the budget
        serial = next(self._serials)
        try:
            while (permit := await self._supervisor.admit(self._agent_epoch, serial, permit_request)) is None:
                pass
        except asyncio.CancelledError:
            self._release(serial, CallOutcome())
            raise
        except ModelError as error:
            raise Unavailable(str(error)) from None
        return _HeldPermit(serial, permit)

    def recall(self, recalls: int) -> None:
        """Return the spare permits. Permits issued before the supervisor's count reached `recalls` are not reused."""
        self.recalls = recalls
        for lease in self._leases.values():
            lease.recall(recalls)
        while self._spare_permits:
            for held in self._spare_permits.popitem()[1]:
                self._release(held.serial, CallOutcome())

    def _release(self, serial: int, outcome: CallOutcome) -> None:
        """Report the outcome in the background, so that a reply can be logged while the supervisor is unreachable."""
        settling = self._tasks.spawn(self._supervisor.settle(self._agent_epoch, serial, outcome))
        self._settling.add(settling)
        settling.add_done_callback(self._settling.discard)

    async def settled(self) -> None:
        """Wait until the supervisor has received every outcome so far, except those in a block that is still in use."""
        for lease in list(self._leases.values()):
            await lease.give_back_if_idle()
        if self._settling:
            await asyncio.wait(self._settling)


async def _before_retry(call: ModelCall, failure: TransientFailure, count: int, seconds: float, wait: Wait) -> None:
    """Wait before another attempt, or raise Unavailable. `count` attempts have failed in this way, the last of them
    after `seconds`.
    """
    attempts = ATTEMPTS[type(failure)]
    if isinstance(failure, NoConnection) and (call.has_fallback or not call.has_answered_before):
        attempts = ATTEMPTS_AT_FIRST_CONTACT if seconds < SLOW_CONNECTION_SECONDS else 1
    if count >= attempts:
        fix = "" if isinstance(failure, NoConnection) else f" ({count} times in a row); try again later"
        raise Unavailable(f"{failure}{fix}") from None
    wait.failed(f"waiting to call the model again: {failure}")
    if not isinstance(failure, Throttled):  # after throttling, the rate limiter delays every caller
        backoff = FIRST_PAUSE_SECONDS * 2 ** (count - 1) * random.uniform(0.5, 1)
        await asyncio.sleep(min(max(backoff, failure.retry_after or 0), LONGEST_PAUSE_SECONDS))


def _pause_for(failure: CallFailed, call: ModelCall) -> Pause | None:
    """Return the pause that keeps the swarm's work until its user has dealt with this failure, if one would help."""
    if isinstance(failure, QuotaSpent):
        return Pause(reason=str(failure), cause=StopCause(code="quota"))
    if isinstance(failure, KeyRefused) and call.has_answered_before:
        return Pause(reason=str(failure), cause=StopCause(code="key_refused"))
    if isinstance(failure, Throttled):
        advice = "check the provider's status and your quota"
        reason = f"every call has been refused for several minutes ({failure}); {advice}"
        return Pause(reason=reason, cause=StopCause(code="quota"))
    return None


def _outcome_of(failure: CallFailed, call: ModelCall) -> CallOutcome:
    outcome = CallOutcome(
        spend=charge(call.permit_request, billed_usage(failure), failure.unreported),
        pause=None if call.has_fallback else _pause_for(failure, call),
    )
    if isinstance(failure, Throttled):
        overloaded = isinstance(failure, Overloaded)
        return replace(
            outcome, throttled=True, overloaded=overloaded, retry_after=failure.retry_after, rate=failure.rate
        )
    return outcome
