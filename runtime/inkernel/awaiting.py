"""Forgiving a misplaced `await`, and reporting a missing one."""

from __future__ import annotations

import ast
import asyncio
import functools
import inspect
import warnings
from collections.abc import Callable, Coroutine
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

HELPER_NAME = "_rlm_await"

_made: list[tuple[str, Coroutine[Any, Any, Any]]] = []


def must_await(function: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, Coroutine[Any, Any, T]]:
    name = function.__qualname__.replace("Rlm", "rlm").replace("Handle", "child").replace("Job", "job")

    @functools.wraps(function)
    def noted(*args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, T]:
        coroutine = function(*args, **kwargs)
        _made.append((name.removesuffix(".__call__"), coroutine))
        return coroutine

    return noted


def report_unawaited() -> None:
    made = _made[:]
    del _made[: len(made)]
    waiting = [(name, call) for name, call in made if inspect.getcoroutinestate(call) == inspect.CORO_CREATED]
    scheduled = {task.get_coro() for task in asyncio.all_tasks()} if waiting else set()
    for name in dict.fromkeys(name for name, call in waiting if call not in scheduled):
        print(f"[{name}(...) was called but not awaited, so it has not run. Write: await {name}(...)]")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # Python would say the same, less clearly
        del made, waiting


async def await_if_needed(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value


class ForgiveAwait(ast.NodeTransformer):
    """Makes `await rlm.anything`, and the same of `repo` and `analysis`, work whether or not it gives an awaitable."""

    def visit_Await(self, node: ast.Await) -> ast.Await:
        self.generic_visit(node)
        start = node.value
        while isinstance(start, ast.Call | ast.Attribute | ast.Subscript):
            start = start.func if isinstance(start, ast.Call) else start.value
        if isinstance(start, ast.Name) and start.id in ("rlm", "repo", "analysis"):
            node.value = ast.copy_location(ast.Call(ast.Name(HELPER_NAME, ast.Load()), [node.value], []), node.value)
        return node
