"""Running the demo: an ordinary swarm, whose model happens to live in this process."""

from __future__ import annotations

import threading
from pathlib import Path

from shoal.cli.demo.model import ROOT_PROMPT, DemoModel
from shoal.cli.session import open_client
from shoal.cli.starting import run_swarm
from shoal.cli.terminal import note
from shoal.runtime.settings import Settings


def run_demo(directory: Path, as_json: bool) -> int:
    note("The model in this demo is scripted, not an AI. The agents, kernels, store and figures are real.")
    with DemoModel() as model:
        threading.Thread(target=model.serve_forever, daemon=True).start()
        client = open_client()
        own = client.settings
        client.directory = directory
        client.settings = Settings(
            model="compatible/scripted-demo",
            base_url=model.url,
            context_window=200_000,
            store=own.store,
            max_running=own.max_running,
            templates=own.templates,
        )
        return run_swarm(client, ROOT_PROMPT, None, None, detach=False, as_json=as_json)
