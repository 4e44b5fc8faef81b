"""Rebuild a damaged registry, so that one bad segment does not make every swarm unreachable."""

from __future__ import annotations

import contextlib

from shoal.runtime.errors import Damaged, NewerFormat
from shoal.runtime.storage import layout
from shoal.runtime.storage.interface import Store
from shoal.runtime.storage.log import Folded, fold, write_checkpoint
from shoal.runtime.storage.segments import count_segments, read_segment
from shoal.runtime.supervisor import registry
from shoal.runtime.supervisor.registry import REGISTRY_LOG, Registry
from shoal.runtime.swarm.state import SWARM_LOG


async def rebuild_registry(store: Store) -> None:
    """Write a checkpoint that covers the damage, using the intact segments and the swarms' own logs."""
    folded = Folded(Registry())
    segments = await count_segments(store, layout.REGISTRY)
    lost = 0
    for number in range(segments):
        try:
            segment = await read_segment(store, layout.REGISTRY, number)
        except Damaged:
            lost += 1
            continue
        folded.length = segment.first
        await folded.apply_segment(REGISTRY_LOG, segment)
    # Each lost segment may have raised the epoch, and the next owner's must be higher than all earlier ones.
    folded.segments, folded.epoch = segments, folded.epoch + lost
    known = folded.state
    for swarm in await store.folders(layout.SWARMS):
        if swarm not in known.swarms:
            with contextlib.suppress(Damaged, NewerFormat):
                await _register_again(store, known, swarm)
        elif not known.swarms[swarm].dropped:
            known.apply(registry.Woke(swarm=swarm))
    await write_checkpoint(store, layout.REGISTRY, REGISTRY_LOG.states.dump_json(known), folded)


async def _register_again(store: Store, known: Registry, swarm: str) -> None:
    state = (await fold(store, layout.swarm_log(swarm), SWARM_LOG)).state
    if state.config:
        root = state.root
        known.apply(
            registry.Registered(swarm=swarm, name=root.name, source=root.source, owner=state.owner, at=state.active_at)
        )
