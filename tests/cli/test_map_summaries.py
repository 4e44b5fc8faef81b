"""Test how a map is summarized in its report and in `shoal ls`."""

from shoal.cli import listing
from shoal.cli.drawing import map_summary as summaries
from shoal.client.saved_results import SavedRow
from shoal.runtime.packing import pack
from shoal.runtime.supervisor.views import unloaded_line


def summary_of(results):
    rows = [
        SavedRow(index, pack({"n": index}), None, *result, agent="a")
        if isinstance(result, tuple)
        else SavedRow(index, pack({"n": index}), pack(result))
        for index, result in enumerate(results)
    ]
    return summaries.map_summary("prompt", rows, None)


def test_the_table_is_bounded_but_the_counts_cover_every_row(monkeypatch):
    monkeypatch.setattr(summaries, "MAX_ROWS", 3)
    monkeypatch.setattr(summaries, "MAX_FAILED_ROWS", 1)
    failures = [("HTTP 500 at 1", "call_failed"), ("no key", "call_failed"), ("HTTP 500 at 22", "call_failed")]
    found = summary_of([True] * 9 + [False, *failures, ("a", "refused"), ("b", "refused"), ("", "unfinished")])
    assert [row["index"] for row in found["rows"]] == [0, 1, 2, 10]
    assert found["counts"] == {"done": 10, "failed": 5, "unfinished": 1, "cached": 10}
    assert found["spreads"][0]["bars"] == [("true", 9), ("false", 1)]
    assert [(cause["first"], cause["count"]) for cause in found["causes"]] == [(10, 2), (13, 2), (11, 1)]


def test_each_kind_of_field_has_a_spread():
    odd = [float("nan"), 10**400, b"\0", {}, None]
    results = [{"n": n, "stars": 5 - n % 2, "tags": ["a", "b"][: n % 3], "in": {"odd": odd[n % 5]}} for n in range(101)]
    n, stars, tags, nested = summary_of(results)["spreads"]
    assert n["numbers"] == {"min": 0, "mean": 50, "max": 100} and n["bars"][-1] == ("90 to 100", 11)
    assert stars["bars"] == [("4", 50), ("5", 51)] and tags["bars"] == [("a", 67), ("b", 33)]
    assert (nested["name"], nested["distinct"]) == ("in.odd", 5) and "numbers" not in nested


def test_each_outermost_map_is_one_line():
    agents = [
        unloaded_line("s", "top", None, None, None),
        unloaded_line("s-a-0", "top/a-b-0", "s", "failed", "it broke"),
        unloaded_line("s-a-1", "top/a-b-1", "s", None, None),
        unloaded_line("s-b-0", "top/a-b-1/item-0", "s-a-1", None, "its plan waits") | {"state": "running"},
        unloaded_line("s-c", "top/child-1", "s", "done", None),
        unloaded_line("s-d-0", "top/chunk-0", "s", "done", None, [2000, 3]),
        unloaded_line("s-d-1", "top/chunk-1", "s", "done", None, [500, 0]),
        unloaded_line("s-d-2", "top/item-2", "s", "done", None),
    ]
    assert [listing.columns(line) for line in listing.fold_maps(agents)][1:] == [
        ["top/a-b[]", "running", "", "", "2 items: 1 failed, 1 waiting; its plan waits"],
        ["top/child-1", "unloaded", "done", "s-c", ""],
        ["top/chunk[]", "unloaded", "done", "", "2,500 rows: 2,497 done, 3 failed"],
        ["top/item[]", "unloaded", "done", "", "1 item: 1 done"],
    ]
    usage = {path: {"calls": 2} for path in ["top", "top/child-1", "top/chunk-0", "top/chunk-1"]}
    assert list(listing.fold_usage(usage, agents).items())[1:] == [
        ("top/child-1", {"calls": 2}),
        ("top/chunk[] (2,500 rows)", {"calls": 4}),
    ]
