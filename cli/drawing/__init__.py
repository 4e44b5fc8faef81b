"""The scripts, styles and markup that the report and `shoal web` share. A page is made by joining its files."""

from __future__ import annotations

from importlib import resources

BASE_SCRIPTS = ("drawing/elements.js", "drawing/format.js")
AGENT_SCRIPTS = ("drawing/entries.js", "drawing/tree_list.js", "drawing/lane_canvas.js", "drawing/timeline.js")
MAP_SCRIPTS = ("drawing/map_table.js", "drawing/map.js")


def read_files(*names: str) -> str:
    """Return the text of these files, which are named from `shoal.cli`."""
    return "\n".join(resources.files("shoal.cli").joinpath(name).read_text(encoding="utf-8") for name in names)


def shared_markup() -> dict[str, str]:
    """Return the values of `$map` and `$timeline` in a page's template."""
    return {name: read_files(f"drawing/{name}.html") for name in ("map", "timeline")}
