"""Create the gateway client that a subcommand uses."""

from __future__ import annotations

import os

from shoal.client.output import note
from shoal.client.starting import current_directory
from shoal.client.transport import GatewayClient
from shoal.runtime.config import settings_loader
from shoal.runtime.config.home import Home
from shoal.runtime.config.project_files import WORKING_TREE, ProjectFiles


def open_client(files: ProjectFiles = WORKING_TREE, /, **flags: object) -> GatewayClient:
    """Return a client with the settings from these flags, the environment and the files. It does not connect yet."""
    home, directory = Home.find(), current_directory()
    return GatewayClient(home, settings_loader.load(home, directory, os.environ, flags, files=files), directory, note)
