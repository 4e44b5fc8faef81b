"""Route each kernel call to its handler. `protocol/kernel_calls.py` declares the calls.

The caller is always the agent that owns the kernel. A kernel never says who it is, so it cannot act as another agent.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from shoal.runtime.agent import events
from shoal.runtime.agent.agent_harness import AgentHarness
from shoal.runtime.agent.approvals import Approvals
from shoal.runtime.agent.asking import Asker, AskRound
from shoal.runtime.agent.autonomy_service import AutonomyService
from shoal.runtime.agent.cache import CacheService
from shoal.runtime.agent.child_service import ChildService, check_subcalls
from shoal.runtime.agent.crew import CrewService
from shoal.runtime.agent.history import Lineage
from shoal.runtime.agent.kernel_manager import KernelManager
from shoal.runtime.agent.mailbox import CURRENT_CALL, Mailbox
from shoal.runtime.agent.mcp_service import McpService
from shoal.runtime.agent.options import Options
from shoal.runtime.agent.state import AgentLog
from shoal.runtime.agent.step_runner import StepRunner
from shoal.runtime.base.tasks import Signal
from shoal.runtime.kernel.interface import Handler
from shoal.runtime.models.types import Image
from shoal.runtime.packing import Packed
from shoal.runtime.protocol import kernel_calls as calls
from shoal.runtime.protocol.mcp_calls import mcp_token
from shoal.runtime.protocol.supervisor_api import SupervisorApi
from shoal.runtime.protocol.supervisor_types import Lease
from shoal.runtime.storage.blobs import Blobs

MAX_IMAGES_PER_CELL = 4


def kernel_handler(
    agent: KernelService,
    children: ChildService,
    crew: CrewService,
    harness: AgentHarness,
    autonomy: AutonomyService,
    approvals: Approvals,
    cache: CacheService,
    mcp: McpService,
) -> Handler:
    """Return the function that passes each call from the kernel to its handler."""
    handlers = dict(
        [
            calls.spawn.handled_by(children.on_spawn),
            calls.result.handled_by(children.on_result),
            calls.send.handled_by(children.on_send),
            calls.stop_child.handled_by(children.on_stop_child),
            calls.children.handled_by(children.on_children),
            calls.family.handled_by(children.on_family),
            calls.diff.handled_by(children.on_diff),
            calls.merge.handled_by(crew.on_merge),
            calls.catch_up.handled_by(children.on_catch_up),
            calls.fetch.handled_by(children.on_fetch),
            calls.open_map.handled_by(children.on_open_map),
            calls.open_ask_map.handled_by(children.on_open_ask_map),
            calls.collect.handled_by(children.on_collect),
            calls.release_map.handled_by(children.on_release_map),
            calls.close_map.handled_by(children.on_close_map),
            calls.ask_all.handled_by(agent.on_ask_all),
            calls.end_asks.handled_by(agent.asker.on_end_asks),
            calls.result_schema.handled_by(agent.on_result_schema),
            calls.finish.handled_by(agent.on_finish),
            calls.publish.handled_by(agent.on_publish),
            calls.usage.handled_by(agent.on_usage),
            calls.models.handled_by(agent.on_models),
            calls.mcp_servers.handled_by(agent.on_mcp_servers),
            mcp_token.handled_by(mcp.on_token),
            calls.image.handled_by(agent.on_image),
            calls.compact.handled_by(agent.on_compact),
            calls.history_length.handled_by(agent.on_history_length),
            calls.history.handled_by(agent.on_history),
            calls.job_started.handled_by(agent.kernel_manager.jobs.on_started),
            calls.job_ended.handled_by(agent.kernel_manager.jobs.on_ended),
            calls.job_result.handled_by(agent.kernel_manager.jobs.on_result),
            calls.cell_waits.handled_by(agent.on_cell_waits),
            calls.cache_get.handled_by(cache.on_get),
            calls.cache_put.handled_by(cache.on_put),
            calls.ask_user.handled_by(autonomy.on_ask_user),
            calls.run_outside.handled_by(approvals.on_run_outside),
            calls.goal.handled_by(autonomy.on_goal),
            calls.block_goal.handled_by(autonomy.on_block),
            calls.start_heartbeat.handled_by(autonomy.on_heartbeat),
            calls.heartbeats.handled_by(autonomy.on_heartbeats),
            calls.harness_get.handled_by(harness.on_get),
            calls.harness_find.handled_by(harness.on_find),
            calls.harness_files.handled_by(harness.on_files),
            calls.harness_module.handled_by(harness.on_module),
            calls.harness_edit.handled_by(harness.on_edit),
            calls.harness_refine.handled_by(harness.on_refine),
            calls.crew_explore.handled_by(crew.on_explore),
            calls.crew_assign.handled_by(crew.on_assign),
            calls.crew_verify.handled_by(crew.on_verify),
            calls.crew_merge.handled_by(crew.on_try_merge),
        ]
    )

    async def handle(name: str, arguments: dict[str, Any]) -> Any:
        CURRENT_CALL.set(name)
        try:
            return await handlers[name](**arguments)
        finally:
            agent.changed.notify()

    return handle


@dataclass
class KernelService:
    """Handles the calls about the agent itself: its result, history, models and images."""

    lease: Lease
    log: AgentLog
    blobs: Blobs
    supervisor: SupervisorApi
    mailbox: Mailbox
    asker: Asker
    step_runner: StepRunner
    kernel_manager: KernelManager
    lineage: Lineage
    changed: Signal

    async def on_ask_all(
        self, request: calls.AskRequest, questions: list[calls.AskPrompt], batch: str | None, is_last: bool
    ) -> calls.AskReplies:
        check_subcalls(self.lease)
        chosen = Options.checked(request["options"])
        model = await chosen.chosen_model(self.lease, self.lease.config.ask_model or self.log.state.spec)
        asks = AskRound.checked(request, questions, model, chosen.concurrency)
        return await self.asker.ask_all(request["key"], batch, asks, is_last)

    async def on_usage(self) -> dict[str, float | None]:
        return await self.supervisor.usage(self.lease.agent_epoch, dict(self.log.state.usage))

    async def on_cell_waits(self, calls: list[str]) -> None:
        self.mailbox.note_cell_waits(calls)

    async def on_result_schema(self) -> calls.WireSchema | None:
        owes = self.log.state.owes
        return {"key": owes.key, "definition": await self.blobs.load(owes.definition)} if owes else None

    async def on_finish(self, value: Packed) -> None:
        self.log.append(events.Finished(value=await self.blobs.save(value)))
        await self.log.flush()

    async def on_publish(self, name: str, value: Packed) -> None:
        self.log.append(events.ValuePublished(name=name, value=await self.blobs.save(value)))

    async def on_models(self) -> dict[str, dict[str, Any]]:
        own, config = self.log.state.spec, self.lease.config
        models = {"own": own, "ask": config.ask_model or own, "child": config.child_model or own}
        shown = {"name", "effort", "window", "max_output", "price"}
        return {role: model.model_dump(mode="json", include=shown) for role, model in models.items()}

    async def on_mcp_servers(self) -> dict[str, dict[str, Any]]:
        return self.lease.config.mcp

    async def on_image(self, media_type: str, data: Packed) -> str:
        if len(self.kernel_manager.images) >= MAX_IMAGES_PER_CELL:
            return f"[image not shown: a cell can show {MAX_IMAGES_PER_CELL}]"
        self.kernel_manager.images.append(Image(media_type=media_type, data=await self.blobs.write(data.data)))
        return f"[image {len(self.kernel_manager.images)}]"

    async def on_compact(self) -> None:
        await self.mailbox.wait_for(
            "compaction", self.step_runner.compact(0, self.log.state.spec), "call it again to finish it"
        )

    async def on_history_length(self) -> int:
        length = self.log.length
        await self.log.flush()
        return await self.lineage.inherited() + length

    async def on_history(self, start: int, limit: int) -> list[tuple[str, str, float]]:
        return [(event.kind, events.text_of(event), event.at) for event in await self.lineage.read(start, limit)]
