"""One loading of an agent, from claiming its log to leaving."""

from __future__ import annotations

import asyncio
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from shoal.runtime.agent import events, wording
from shoal.runtime.agent.asking import Asker
from shoal.runtime.agent.batches import Batches
from shoal.runtime.agent.cache import Cache
from shoal.runtime.agent.caller import Caller
from shoal.runtime.agent.commands import Commands
from shoal.runtime.agent.conduct_services import ConductServices
from shoal.runtime.agent.crew import Crew
from shoal.runtime.agent.drafts import Drafts
from shoal.runtime.agent.gate import Gate
from shoal.runtime.agent.history import Lineage
from shoal.runtime.agent.mailbox import Mailbox
from shoal.runtime.agent.memory import Memory
from shoal.runtime.agent.place import Place
from shoal.runtime.agent.reading import Reader
from shoal.runtime.agent.services import Services
from shoal.runtime.agent.state import AGENT_LOG, CONDUCT_NOTE, AgentLog
from shoal.runtime.agent.thinker import Thinker
from shoal.runtime.agent.turn import Turn
from shoal.runtime.agent.workbench import Workbench
from shoal.runtime.contracts import Activity, Lease, Pulse, Report
from shoal.runtime.harness.attendant import Attendant
from shoal.runtime.harness.desk import HarnessDesk
from shoal.runtime.kernel.interface import Kernel
from shoal.runtime.kernel.launch import KernelPlaces
from shoal.runtime.models.types import Model
from shoal.runtime.storage import layout
from shoal.runtime.storage.blobs import Blobs
from shoal.runtime.storage.interface import Store
from shoal.runtime.storage.log import Log
from shoal.runtime.storage.patient import PatientStore
from shoal.runtime.swarm.agent_desk import AgentDesk
from shoal.runtime.tasks import Clock, Signal, Tasks, cancel

PULSE_SECONDS = 0.25
IDLE_PULSE_SECONDS = 2.0


@dataclass(frozen=True)
class Surroundings:
    """Everything outside an agent. Tests and the simulation pass their own."""

    store: Store
    model: Model
    new_kernel: Callable[[], Kernel]
    supervisor: AgentDesk
    harness: HarnessDesk
    clock: Clock
    folder: Path
    """This node's place for scratch folders and copies."""
    kernels: KernelPlaces | None = None


class Session:
    def __init__(self, lease: Lease, world: Surroundings) -> None:
        self.drafts = Drafts()
        self._lease = lease
        self._world = world
        self._store = PatientStore(world.store)
        self._blobs = Blobs(self._store, layout.swarm_of(lease.ticket.agent))
        self._place = Place(
            lease,
            self._store,
            world.supervisor,
            world.folder,
            world.kernels,
        )
        self._place.planning = lease.conduct.planning
        self._changed = Signal()
        self._mailbox = Mailbox(self._changed)
        self._tasks = Tasks(self._fail)
        self._caller = Caller(lease.ticket, world.model, world.supervisor, self._tasks)
        self._caller.recall(lease.recalls)
        self._serials = itertools.count(1)
        self._activity: Activity = "cell"
        self._activity_began = self._model_seconds = 0.0
        self._activity_changed = Signal()
        self._limits, self._conduct, self._harness_version = lease.config.limits, lease.conduct, lease.harness_version
        self._attendant: Attendant
        self._consumed_at = (0, 0)  # a length of the log, and how much mail it had consumed by then
        self._safely_consumed = 0
        self._last_pulse: Pulse | None = None
        self._leaving = self._moving = False
        self._failure: BaseException | None = None
        self._log: AgentLog | None = None
        self._workbench: Workbench | None = None

    async def run(self) -> Pulse:
        """Be the agent until the supervisor says to leave. Raises Fenced if it has been loaded elsewhere."""
        self._mailbox.add(self._lease.inbox)
        try:
            self._tasks.spawn(self._take_orders())
            self._tasks.spawn(self._send_pulses())
            living = self._tasks.spawn(self._live())
            await self._changed.until(lambda: self._leaving or self._failure)
            await cancel(living)
            if self._failure:
                raise self._failure
            if self._log and self._workbench:
                await self._workbench.wind_down()
                await self._workbench.discard_kernel()
                await self._place.save(scratch_too=True)
                await self._log.flush()
                await self._caller.settled()
            return self._pulse()
        finally:
            if self._log:
                await self._log.close()
            await self._tasks.close()
            if self._workbench:
                await self._workbench.discard_kernel()
            await self._place.close()

    def _fail(self, error: BaseException) -> None:
        self._failure = self._failure or error
        self._changed.notify()

    async def _live(self) -> None:
        lease = self._lease
        name, epoch = layout.agent_log(lease.ticket.agent), lease.ticket.epoch
        log = self._log = await Log.claim(
            self._store,
            name,
            AGENT_LOG,
            self._world.clock,
            epoch,
            lease.log_segments,
            probably_new=not lease.log_segments,
        )
        turn = self._assemble(log)
        self._note_waking(log)
        self._mailbox.discard_through(log.state.consumed)
        while True:
            await self._take_branch(log, turn.workbench)
            await turn.run()
            if turn.reader.has_news and not log.state.error and not self._moving:
                continue
            await self._attendant.after_turn()
            standing = self._standing(log)
            if log.state.in_turn or await self._rest(log):
                self._leaving = True
                self._changed.notify()
                return
            await self._changed.until(lambda: turn.reader.has_news or self._standing(log) != standing)  # noqa: B023

    def _standing(self, log: AgentLog) -> object:
        """What can change between turns that the supervisor must hear of."""
        return log.state.finished, bool(log.state.jobs), self._attendant.is_busy

    def _assemble(self, log: AgentLog) -> Turn:
        lease, world, blobs, mailbox = self._lease, self._world, self._blobs, self._mailbox
        config = lease.config
        if log.state.born is None:
            model = lease.profile.model or config.model
            log.append(
                events.Born(
                    path=lease.path,
                    model=model,
                    system_prompt=config.system_prompt,
                    tool_description=config.tool_description,
                )
            )
        log.append(events.Loaded(node=lease.node))
        thinker = Thinker(lease, log, blobs, self._caller, self.drafts)
        batches = Batches(lease.ticket.agent, log)
        workbench = self._workbench = Workbench(
            lease,
            log,
            blobs,
            mailbox,
            self._place,
            world.new_kernel,
            self._tasks,
            world.clock,
            lambda: self._conduct.planning,
        )
        asker = Asker(log, blobs, thinker, batches, mailbox, self._tasks)
        lineage = Lineage(self._store, lease.ticket.agent)
        attendant = self._attendant = Attendant(
            lease,
            log,
            blobs,
            self._store,
            world.harness,
            thinker,
            lineage,
            mailbox,
            self._tasks,
            world.clock,
            self._changed,
        )
        crew = Crew(lease, log, blobs, world.supervisor, self._place, mailbox, lambda: self._conduct)
        conduct = ConductServices(
            lease.ticket, log, blobs, world.supervisor, mailbox, self._tasks, lambda: self._leaving
        )
        services = Services(
            lease,
            log,
            blobs,
            world.supervisor,
            mailbox,
            batches,
            asker,
            thinker,
            workbench,
            self._place,
            lineage,
            self._changed,
            attendant,
            crew,
            {"harness": attendant, "crew": crew, "conduct": conduct, "cache": Cache(self._store, config)},
        )
        crew.handler = services.handle
        gate = Gate(log, blobs, self._place, lambda: self._conduct)
        workbench.handler, workbench.on_cell_end = services.handle, batches.cell_ended
        reader = Reader(lease, log, blobs, mailbox, world.clock, batches.is_held)
        return Turn(
            log,
            reader,
            thinker,
            workbench,
            Commands(log, blobs, mailbox, thinker, workbench, gate, attendant, self._announce),
            lambda: self._before_step(log, workbench),
            world.clock,
            lambda: self._limits.max_steps,
            self._announce,
            lambda: self._moving,
        )

    async def _before_step(self, log: AgentLog, workbench: Workbench) -> None:
        await workbench.follow_planning()
        self._attendant.version = self._harness_version
        await self._attendant.before_step()
        told = log.state.conduct_told
        text = wording.conduct(self._conduct, self._lease.depth == 0) or (told and wording.USUAL_CONDUCT)
        if text != told:
            log.append(events.Noted(key=CONDUCT_NOTE, text=text, wakes=False))

    def _note_waking(self, log: AgentLog) -> None:
        state = log.state
        if state.user_cell:
            log.append(
                events.UserCellEnded(request=state.user_cell, text="[A crash cut this off; it was not run again.]")
            )
        for key, job in list(state.jobs.items()):
            if key in state.batches and state.cell_is_running:
                log.append(events.Collected(key=key))  # the cell's own output will speak of it
            else:
                text = f"[{job} was cut off when you were stopped, or by a crash.{wording.cut_off_batches(state)}]"
                log.append(events.Noted(key=key, text=text, wakes=True))
        if state.cells and not state.cell_is_running:
            self._note_new_kernel(log, "Your kernel was shut down since your last step.")

    def _note_new_kernel(self, log: AgentLog, why: str) -> None:
        text = f"[{why} {wording.new_kernel(log.state, self._world.clock())}]"
        log.append(events.Noted(key="kernel", text=text, wakes=False))

    async def _take_branch(self, log: AgentLog, workbench: Workbench) -> None:
        if not self._mailbox.messages or (branch := self._mailbox.messages[0].branch) is None:
            return
        seq = self._mailbox.messages[0].seq
        await workbench.discard_kernel()
        workbench.on_cell_end(False)
        memory = await Memory.load(self._blobs, branch)
        log.append(
            events.Branched(
                through=seq,
                branch=branch,
                rewound=seq > 1,
                entries=len(memory.entries),
                summary=memory.summary,
                task=memory.task,
                snapshot=memory.snapshot,
                cells=memory.cells,
            )
        )
        self._note_new_kernel(log, "Your history was branched here; files were not put back as they were.")
        self._mailbox.discard_through(seq)

    async def _rest(self, log: AgentLog) -> bool:
        state = log.state
        if (unsaved := await self._place.save(scratch_too=True)) and not state.error:
            log.append(events.Failed(text=unsaved))  # its parent would merge less than was done
        report = Report(
            consumed=state.consumed,
            assignment=state.assignment,
            finished=state.finished,
            error=state.error.text if state.error else None,
            at_limit=bool(state.error and state.error.limit),
            jobs=bool(state.jobs) or any(note.wakes for note in state.notes.values()),
            usage=dict(state.usage),
            lingers=self._attendant.is_busy,
            novel_cells=state.novel_cells,
            asks=wording.ends_in_question(state.last_text or ""),
            gate=state.gate,
        )
        text = await self._blobs.save_text(state.last_text) if state.last_text else None
        await log.flush()
        await self._caller.settled()
        self._announce("idle")
        report = report.model_copy(update={"text": text, "log_segments": log.segments})
        return await self._world.supervisor.rest(self._lease.ticket, next(self._serials), self._pulse(), report)

    async def _take_orders(self) -> None:
        while not self._leaving:
            orders = await self._world.supervisor.orders(
                self._lease.ticket,
                self._mailbox.newest,
                self._limits,
                self._moving,
                self._caller.recalls,
                self._conduct,
                self._harness_version,
            )
            self._leaving, self._moving, self._limits = self._leaving or orders.leave, orders.move, orders.limits
            self._conduct, self._harness_version = orders.conduct, orders.harness
            self._mailbox.add(orders.messages)
            if orders.recalls != self._caller.recalls:
                self._caller.recall(orders.recalls)
            if orders.repeat_pulse:
                self._last_pulse = None

    def _announce(self, activity: Activity) -> None:
        now = asyncio.get_running_loop().time()
        if self._activity == "model":
            self._model_seconds = now - self._activity_began
        self._activity, self._activity_began = activity, now
        if self._log and self._log.durable >= self._consumed_at[0]:
            self._safely_consumed = self._consumed_at[1]
            self._consumed_at = (self._log.length, self._log.state.consumed)
        self._activity_changed.notify()

    def _pulse(self) -> Pulse:
        return Pulse(
            activity=self._activity,
            model_seconds=self._model_seconds,
            consumed=self._safely_consumed,
            usage=dict(self._log.state.usage) if self._log else {},
            kernel_pid=self._workbench.kernel_pid if self._workbench else None,
            doing=self._workbench.doing if self._workbench else "",
            trouble=self._store.trouble(),
        )

    async def _send_pulses(self) -> None:
        """A few a second at most, however fast the steps come, and none while nothing changes."""
        while True:
            await self._activity_changed.until(lambda: self._activity != "idle", IDLE_PULSE_SECONDS)
            await asyncio.sleep(PULSE_SECONDS)
            if self._log and self._log.failure:
                raise self._log.failure
            if (pulse := self._pulse()) != self._last_pulse:
                self._last_pulse = pulse
                await self._world.supervisor.pulse(self._lease.ticket, next(self._serials), pulse)
