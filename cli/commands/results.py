"""The `shoal results` command, which prints or saves the results of a map that has run."""

from __future__ import annotations

from pathlib import Path

import click


@click.command()
@click.argument("agent", metavar="MAP")
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path, readable=False),
    metavar="FILE",
    help="Write to this file: a table if its name ends in .csv or .parquet, and otherwise JSON Lines.",
)
def results(agent: str, output: Path | None) -> int:
    """Print the results of the map with this name or id as JSON Lines, in the order of its items.

    For a map that an agent started, give its path, such as audit/labels. No model is called. The exit code is 1 if
    any item has failed or has not finished.
    """
    from shoal.cli.map.results import write_results

    return write_results(agent, None if str(output) == "-" else output)
