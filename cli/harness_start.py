"""What a new swarm takes of the harness from the command that starts it."""

from __future__ import annotations

from shoal.cluster.client import Client, Json


def for_new_swarm(client: Client) -> Json:
    return {"auto_refine": client.settings.auto_refine}
