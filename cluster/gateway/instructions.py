"""Turn a user's prompt or message, and the options that go with it, into an `Instruction` for the supervisor."""

from __future__ import annotations

import asyncio
import base64

from shoal.cluster.gateway import values
from shoal.cluster.gateway.gateway import Gateway
from shoal.runtime.agent import swarm_config
from shoal.runtime.base.images import shrink_to_fit
from shoal.runtime.config.settings import Settings
from shoal.runtime.errors import UsageError
from shoal.runtime.harness.template import Template
from shoal.runtime.models.catalogue import with_effort
from shoal.runtime.models.types import Image, ModelSpec
from shoal.runtime.packing import schema_message
from shoal.runtime.protocol import requests
from shoal.runtime.protocol.messages import Attachment, Instruction, Schema
from shoal.runtime.protocol.requests import Caller, TaskOptions
from shoal.runtime.protocol.swarm_config import SwarmConfig
from shoal.runtime.storage.blobs import Blobs

CREW_TEMPLATE = "coordinator"


async def build(
    gateway: Gateway, options: TaskOptions, text: str | None, config: SwarmConfig, swarm: str
) -> tuple[Instruction, Template | None]:
    """Store the texts and the schema. Also returns the template that the options name."""
    if text is None and (options.template or options.goal or options.owes or options.attachments):
        raise UsageError("a template, a goal, a schema or an attachment needs a prompt to go with it")
    template = await gateway.supervisor.harness.template(config.harness, options.template) if options.template else None
    owes = await values.checked_schema(gateway.store, swarm, options.owes)
    if template and template.json_schema and not owes:
        packed = schema_message(template.json_schema)
        owes = Schema(key=packed["key"], definition=await gateway.blobs_of(swarm).save(packed["definition"]))
    instruction = Instruction(
        role=await gateway.blobs_of(swarm).save_text(template.prompt) if template else None,
        text=await gateway.save_text(swarm, text),
        owes=owes,
        goal=options.goal,
        conduct=options.conduct.given(),
        attachments=await _store_attachments(gateway.blobs_of(swarm), options.attachments) or None,
    )
    return instruction, template


async def _store_attachments(blobs: Blobs, given: list[requests.Attachment]) -> tuple[Attachment, ...]:
    """Check each image here, because a broken one would make the provider reject every later request."""
    if sum(item.image is not None for item in given) > requests.MAX_ATTACHED_IMAGES:
        raise UsageError(f"attachments: a message can have {requests.MAX_ATTACHED_IMAGES} images")
    stored = []
    for item in given:
        image = None
        if item.image is not None:
            try:
                data, media_type = await asyncio.to_thread(shrink_to_fit, base64.b64decode(item.image))
            except (ValueError, OSError):
                raise UsageError(f"attachments: {item.name} is not a usable image in Base64") from None
            image = Image(media_type=media_type, data=await blobs.write(data))
        stored.append(Attachment(name=item.name, text=None if image else await blobs.save_text(item.text), image=image))
    return tuple(stored)


def with_template_limits(config: SwarmConfig, template: Template) -> SwarmConfig:
    """A root's template can lower the swarm's limits, but never raise them."""
    own = template.model_dump(include={"max_tokens", "max_cost"}, exclude_none=True)
    lower = {name: min(limit, getattr(config.limits, name) or limit) for name, limit in own.items()}
    return config.model_copy(update={"limits": config.limits.model_copy(update=lower)})


async def choose_model(
    current: ModelSpec, name: str | None, effort: str | None, settings: Settings, caller: Caller
) -> ModelSpec:
    """Return the model with this name, or else `current`, with the nearest effort that it accepts if one is given."""
    if name:
        current = await asyncio.to_thread(swarm_config.chosen_model, name, settings, caller.keys, caller.environment)
    return with_effort(current, effort)
